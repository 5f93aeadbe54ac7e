"""llama.cpp and the gguf package, reached without our own bindings or our own reader."""

import ctypes
from contextlib import contextmanager

import gguf
import llama_cpp
import numpy as np

from glmtool.native.libllama import llama

TEXTS = [
    "你好啊，今天天气怎么样？春眠不觉晓，处处闻啼鸟。",
    "def f(x):\n\tif x <= 1234567:\n        return {'a': [1, 2.5e-3]}  # don't\r\n",
    "👨‍👩‍👧‍👦 🇨🇳 naïve café ❤️ 𠀀",
    " leading,   inner and trailing   \n\n\n \t\n ",
    "Hello there, the people of philosophy. I'LL say it's Paris",
    "こんにちは 안녕하세요 Привет مرحبا",
]


@contextmanager
def _loaded(path, **options):
    llama()  # only to keep llama.cpp's log off the screen
    options = {"n_threads": 1, "n_threads_batch": 1, **options}
    model = llama_cpp.Llama(str(path), n_gpu_layers=0, verbose=False, **options)
    try:
        yield model
    finally:
        model.close()


def logits(path, tokens, **options):
    return logits_and_stop_set(path, tokens, **options)[0]


def logits_and_stop_set(path, tokens, **options):
    """From one load, since a real vocabulary takes a second."""
    exact = {"type_k": llama_cpp.GGML_TYPE_F32, "type_v": llama_cpp.GGML_TYPE_F32}
    options = {"n_ctx": 256, "logits_all": True, "flash_attn": False, **exact, **options}
    with _loaded(path, **options) as model:
        model.eval(tokens)
        return np.array(model.scores[: len(tokens)]), _stop_set(model)


def error(actual, expected):
    """The RMS error over the logits' standard deviation."""
    return float(np.sqrt(np.mean((actual - expected) ** 2)) / expected.std())


def stop_set(path):
    with _loaded(path, vocab_only=True) as model:
        return _stop_set(model)


def _stop_set(model):
    vocab = llama_cpp.llama_model_get_vocab(model.model)
    return {t for t in range(model.n_vocab()) if llama_cpp.llama_vocab_is_eog(vocab, t)}


def token_ids(path, texts, *, special=False, add_bos=False):
    with _loaded(path, vocab_only=True) as model:
        return [model.tokenize(text.encode(), add_bos=add_bos, special=special) for text in texts]


def metadata(path):
    return {key: field.contents() for key, field in gguf.GGUFReader(path).fields.items()}


def tensors(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def ggml_quantized(rows, kind, importance=None):
    quantize = ctypes.CDLL(llama_cpp.llama_cpp._lib._name).ggml_quantize_chunk
    quantize.argtypes = [
        ctypes.c_int,
        *[ctypes.c_void_p] * 2,
        *[ctypes.c_int64] * 3,
        ctypes.c_void_p,
    ]
    block_weights, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    encoded = np.empty(rows.size // block_weights * block_bytes, np.uint8)
    weights = None if importance is None else importance.ctypes.data
    quantize(kind, rows.ctypes.data, encoded.ctypes.data, 0, *rows.shape, weights)
    return encoded


def llama_quantized(source, target, file_type, importance=None, patterns=(), **options):
    """What llama-quantize writes. `importance` maps names to mean squares."""
    llama()
    parameters = llama_cpp.llama_model_quantize_default_params()
    number = getattr(
        llama_cpp, f"LLAMA_FTYPE_{'ALL' if file_type == 'F32' else 'MOSTLY'}_{file_type}"
    )
    for name, value in {"ftype": number, "nthread": 1, **options}.items():
        setattr(parameters, name, value)
    if importance:
        as_floats = ctypes.POINTER(ctypes.c_float)
        entries = [(n.encode(), v.ctypes.data_as(as_floats), v.size) for n, v in importance.items()]
        parameters.imatrix = (llama_cpp.llama_model_imatrix_data * (len(entries) + 1))(*entries)
    overrides = [(pattern.encode(), kind) for pattern, kind in patterns]
    parameters.tt_overrides = (llama_cpp.llama_model_tensor_override * (len(overrides) + 1))(
        *overrides
    )
    status = llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(parameters))
    assert status == 0
    return target
