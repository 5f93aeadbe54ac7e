"""A small random BERT, as transformers runs it and as a GGUF that the gguf package wrote."""

import subprocess
import sys
from functools import cache
from string import ascii_lowercase
from types import SimpleNamespace

import gguf
import numpy as np
import pytest

POSITIONS = 64
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[", "]", *ascii_lowercase]
TOKENS += [f"##{letter}" for letter in ascii_lowercase]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    """Its GGUF has mean pooling. `states(text)` is transformers' row for each token."""
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "max_position_embeddings": POSITIONS}
    config = transformers.BertConfig(
        vocab_size=len(TOKENS), num_hidden_layers=2, num_attention_heads=2, **sizes
    )
    model = transformers.BertModel(config, add_pooling_layer=False).eval()
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    _write(path := tmp_path_factory.mktemp("bert") / "bert.gguf", model)

    @cache
    def states(text):
        pieces = [f"{'##' * bool(n)}{c}" for word in text.split() for n, c in enumerate(word)]
        ids = [TOKENS.index(piece) for piece in ("[CLS]", *pieces, "[SEP]")]
        with torch.no_grad():
            return model(torch.tensor([ids])).last_hidden_state[0].numpy()

    return SimpleNamespace(path=path, states=states)


def unit(vector):
    return np.divide(vector, np.linalg.norm(vector))


def _write(path, model):
    config, writer = model.config, gguf.GGUFWriter(path, "bert")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(POSITIONS)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_layer_norm_eps(config.layer_norm_eps)
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    writer.add_token_type_count(config.type_vocab_size)
    writer.add_tokenizer_model("bert")
    inside = [token[2:] if "##" in token else f"▁{token}" for token in TOKENS[4:]]
    writer.add_token_list([*TOKENS[:4], *inside])
    writer.add_token_types([gguf.TokenType.CONTROL] * 4 + [gguf.TokenType.NORMAL] * len(inside))
    writer.add_pad_token_id(0)
    writer.add_unk_token_id(1)
    writer.add_bos_token_id(2)
    writer.add_sep_token_id(3)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def minilm(folder, converter):
    """all-MiniLM-L6-v2 in F16, from llama.cpp's own converter, and its checkpoint."""
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "vocab.txt", "model.safetensors"]
    source = snapshot_download(
        MINILM, allow_patterns=wanted, ignore_patterns=["onnx/*", "openvino/*"]
    )
    command = [sys.executable, converter, source, "--outfile", path := folder / "minilm.gguf"]
    subprocess.run([*command, "--outtype", "f16"], check=True, capture_output=True)
    return path, source
