"""A real GLM checkpoint that gives an exact reply, so that chat is tested through llama.cpp.

Each token of a script gets a code of eight signs. Five attention heads, which RoPE aims at the
five positions before, copy those codes. One neuron for each step recognises the last six tokens
and writes the next one's code. The output rows hold the codes.
"""

import numpy as np

from . import synthetic, tiny_vocab
from .files import write_json, write_safetensors

_BITS = 8
_WINDOW = 6
_ANSWER = slice(_WINDOW * _BITS, (_WINDOW + 1) * _BITS)
_ONE = 63  # a dimension that is always 1, because the MLP has no biases
_SHARPNESS = 20


def checkpoint(folder, scripts, *, vocab_size=tiny_vocab.ROWS, context=512):
    """`scripts` holds pairs of token lists: after each cue, the model writes its reply.

    Where two cues match, the longer wins, and an empty one always matches.
    The caller adds the tokenizer's files.
    """
    steps = {
        tuple([*cue, *reply[:done]][-_WINDOW:]): token
        for cue, reply in scripts
        for done, token in enumerate(reply)
    }
    used = sorted({token for before, after in steps.items() for token in (*before, after)})
    assert len(used) <= 2**_BITS
    signs = np.unpackbits(np.arange(len(used), dtype=np.uint8)[:, None], axis=1) * 2.0 - 1
    codes = dict(zip(used, signs, strict=True))

    neurons = len(steps) + -len(steps) % 32
    config = synthetic.SMALL | {
        "vocab_size": vocab_size,
        "intermediate_size": neurons,
        "num_hidden_layers": 1,
        "num_attention_heads": 8,
        "num_key_value_heads": 1,
        "head_dim": _BITS,
        "partial_rotary_factor": 1.0,
        "max_position_embeddings": context,
        "rms_norm_eps": 1e6,  # with weights of 1000, this makes each norm do nothing
    }
    tensors = {
        name: np.full(shape, 1000 if "norm" in name else 0, np.float16)
        for name, shape in synthetic.shapes(config).items()
    }
    layer = {name.split(".", 4)[-1]: tensor for name, tensor in tensors.items()}

    tensors["model.embed_tokens.weight"][:, _ONE] = 1
    tensors["model.embed_tokens.weight"][used, :_BITS] = signs
    tensors["lm_head.weight"][used, _ANSWER] = 10 * signs
    _copy_earlier_codes(layer, config["rope_theta"])

    gate, up = np.split(layer["gate_up_proj.weight"], 2)
    for neuron, (before, after) in enumerate(steps.items()):
        wanted = np.ravel([codes[token] for token in reversed(before)])
        gate[neuron, : len(wanted)] = _SHARPNESS * wanted
        gate[neuron, _ONE] = -_SHARPNESS * (len(wanted) - 1)
        up[neuron, _ONE] = 1 / _SHARPNESS
        layer["down_proj.weight"][_ANSWER, neuron] = 3 ** len(before) * codes[after]

    write_json(folder / "config.json", config)
    write_safetensors(folder / "model.safetensors", tensors)
    return folder


def speaking(folder, pieces):
    """A whole checkpoint that gives one answer and stops. Noise leaves it no matrix of zeros."""
    from safetensors.numpy import load_file

    steps = [(tiny_vocab.ids("<|assistant|>"), tiny_vocab.ids(*pieces, "<|user|>"))]
    source = tiny_vocab.write(checkpoint(folder, steps, context=2048))
    tensors, random = load_file(source / "model.safetensors"), np.random.default_rng(0)
    for name, tensor in tensors.items():
        tensor += random.normal(0, 0.3 if name == "lm_head.weight" else 0.003, tensor.shape)
    write_safetensors(source / "model.safetensors", tensors)
    return source


def _copy_earlier_codes(layer, rope_base):
    frequencies = rope_base ** -(np.arange(0, _BITS, 2) / _BITS)

    def turned(positions):
        angles = positions * frequencies
        return _SHARPNESS * np.stack([np.cos(angles), np.sin(angles)], axis=1).ravel()

    layer["k_proj.bias"][:] = turned(0)
    layer["v_proj.weight"][:, :_BITS] = np.eye(_BITS)
    for offset in range(1, _WINDOW):
        head = slice(offset * _BITS, (offset + 1) * _BITS)
        layer["q_proj.bias"][head] = turned(-offset)
        layer["o_proj.weight"][head, head] = np.eye(_BITS)
