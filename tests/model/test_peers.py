"""Files that llama.cpp's converter and Ollama's have really written."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from glmtool.chat import Chat
from glmtool.convert import convert, quantize
from glmtool.release import check, inspect, repair
from tests.convert.test_ollama import ollama  # noqa: F401
from tests.support import judges, mtp, others, peers, published, real, reference
from tests.support.files import edit_json

pytestmark = pytest.mark.peer
TOKENS = reference.tokens()


def with_a_real_vocabulary(folder, case):
    """llama.cpp's converter takes no tokenizer that it does not know."""
    model = reference.random_model(case, vocab_size=151552, eos_token_id=151329)
    model.save_pretrained(real.glm4_json(folder), max_shard_size="30MB")
    return model


def theirs(source, path, *options):
    peers.run("convert_hf_to_gguf.py", source, "--outfile", path, *options)
    return path


def test_llama_cpps_mtp_layer_is_ours_and_drafts(tmp_path):
    model = with_a_real_vocabulary(source := tmp_path / "source", "4.5")
    mtp.add_mtp_shard(source, model, own_ends=False)
    mtp.declare(source, 1)
    layer = theirs(source, tmp_path / "mtp-theirs.gguf", "--mtp", "--outtype", "f32")
    ours = convert(source, "mtp-ours.gguf", outtype="f32", mtp_only=True).files[0].path
    assert published.tensor_bytes(ours) == published.tensor_bytes(layer)
    assert check(layer).passes()
    trunk = convert(source, "trunk.gguf", mtp=False).files[0].path
    with Chat(trunk, draft_model=layer, spec_type="mtp", threads=1, context=256) as chat:
        assert chat.reply([{"role": "user", "content": "Hi"}], max_tokens=8).usage.completion_tokens


def test_llama_cpps_fp8(tmp_path):
    model = with_a_real_vocabulary(source := tmp_path / "source", "4.5")
    index = source / "model.safetensors.index.json"
    places = json.loads(index.read_text())["weight_map"]
    for file in set(places.values()):
        tensors = load_file(source / file)
        for name in [name for name in tensors if name.endswith("_proj.weight")]:
            scale = tensors[name].abs().max() / 448
            codes = (tensors[name] / scale).to(torch.float8_e4m3fn)
            tensors |= {name: codes, f"{name}_scale_inv": scale}
            places[f"{name}_scale_inv"] = file
        save_file(tensors, source / file)
    edit_json(index, weight_map=places)
    edit_json(source / "config.json", quantization_config={"quant_method": "fp8"})
    path = theirs(source, tmp_path / "fp8.gguf")
    assert "F8_E4M3" in {tensor.type for tensor in inspect(path).tensors}
    assert check(path, deep=True).passes()
    decoded = quantize(path, "f32.gguf", outtype="f32").files[0].path
    logits = judges.logits(decoded, TOKENS)
    assert judges.error(logits, judges.logits(path, TOKENS)) < 0.02  # its other tensors are 16-bit
    assert judges.error(logits, reference.logits(model, TOKENS)) < 0.3


def test_llama_cpps_fused_attention(tmp_path):
    with_a_real_vocabulary(source := tmp_path / "source", "4.5")
    path = theirs(source, tmp_path / "fused.gguf", "--fuse-qkv", "--outtype", "f32")
    assert {"blk.0.attn_qkv.weight", "blk.0.attn_qkv.bias"} <= judges.tensors(path).keys()
    assert others.weights_step(path, source) == "passed"


def test_ollamas_glm_4_7_flash(ollama, family, tmp_path):  # noqa: F811
    made = family("4.7-flash")
    # Ollama reads the released checkpoint's config, where the rope base is not in a section.
    source = tmp_path / "source"
    reference.saved(source, "4.7-flash")
    edit_json(source / "config.json", rope_theta=reference.SIZES["rope_theta"])
    (source / "Modelfile").write_text("FROM .\n")
    ollama.run("create", "flash", "-f", source / "Modelfile")
    modelfile = ollama.post("/api/show", json={"model": "flash"}).json()["modelfile"]
    (blob,) = (line[5:] for line in modelfile.splitlines() if line.startswith("FROM /"))
    assert inspect(blob).architecture == "glm4moelite"
    with Chat(blob, threads=1, context=256) as chat:
        assert chat.reply([{"role": "user", "content": "Hi"}], max_tokens=4).usage.prompt_tokens
    result = repair(blob, "fixed.gguf")
    assert "spelling" in {finding.id for finding in result.repaired}
    ours, twins = (judges.logits(each, TOKENS) for each in (result.written[0], made.path))
    error = np.median(np.abs(ours - twins).max(axis=1)) / twins.std()
    print(f"error {error:.1e}")
    assert error < 0.01  # Ollama writes F16, which can tip a router at some positions
