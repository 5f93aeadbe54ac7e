"""Command lines that were written for llama.cpp's programs."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from glmtool.cli.llama_flags import translated
from glmtool.convert import convert, split
from glmtool.measure.sample_text import TEXT
from glmtool.release import imatrix
from tests.support import judges, peers, real, synthetic


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    sizes = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64, "num_hidden_layers": 4}
    convert(synthetic.checkpoint(folder / "source", **sizes), folder / "in.gguf", outtype="f32")
    (folder / "text.txt").write_text(TEXT)
    imatrix(folder / "in.gguf", folder / "m.gguf", text=folder / "text.txt", context=64, chunks=2)
    split(folder / "in.gguf", folder / "part.gguf", split_max_tensors=30)
    return folder


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("-hf a/b:Q8_0 --jinja -ngl all", "-m a/b:Q8_0 -ngl 999"),
        ("--hf-repo=a/b -ngl 3 --n-gpu-layers auto", "-m a/b -ngl 3"),
        ("--system --jinja -- -hf", "--system --jinja -- -hf"),
        ("--lora-scaled a.gguf 0.5 --reasoning off", "--lora-scaled a.gguf:0.5 --no-think"),
    ],
)
def test_their_flags_become_ours(given, meant):
    assert list(translated("serve", given.split(), {"--system", "-ngl"})) == meant.split()


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("serve a.gguf --chat-template chatml", "--chat-template-file"),
        ("imatrix -m a.gguf --output-format dat", "written as GGUF"),
        ("release a b --cluster c", "release the GGUF"),
        ("quantize in.gguf out.gguf q9_k 8", "no output type"),
        ("quantize in.gguf q8_0 --override-kv a=int:-1", "not negative"),
        ("quantize in.gguf q8_0 --prune-layers 9", "no such layer"),
        ("quantize in.gguf q4_0 --imatrix m.gguf --include-weights atn", "'atn' in its name"),
    ],
)
def test_what_cannot_be_done_says_what_to_use(glmtool, inputs, monkeypatch, line, advice):
    monkeypatch.chdir(inputs)
    done = glmtool(*line.split())
    assert done.returncode == 2 and advice in done.stderr


def test_quantize_takes_its_arguments_by_position(glmtool, inputs):
    shutil.copytree(inputs, "a")
    line = "--leave-output-tensor --keep-split --override-kv general.name=str:a:b --prune-layers 1"
    shards = glmtool("quantize", *line.split(), "a/part-00001-of-00002.gguf", 15, 1).stdout.split()
    assert shards == [f"a/ggml-model-Q4_K_M-0000{n}-of-00002.gguf" for n in (1, 2)]
    keys = judges.metadata(shards[0])
    assert (keys["general.name"], keys["chatglm.block_count"]) == ("a:b", 3)
    assert judges.tensors(shards[0])["output.weight"].tensor_type.name == "F32"
    assert np.isfinite(judges.logits(shards[0], [1, 2])).all()


def tensors_in(folder, known):
    return {
        (path.name, name): (tensor.tensor_type, np.squeeze(tensor.data))
        for path in Path(folder).glob("*.gguf")
        if path.name not in known
        for name, tensor in judges.tensors(path).items()
        if not name.endswith((".in_sum", ".stats"))  # only llama-imatrix's statistics read these
    }


@pytest.mark.peer
@pytest.mark.parametrize(
    "line",
    [
        "quantize in.gguf out.gguf Q4_K_M",
        "quantize in.gguf 7 2",
        "quantize --allow-requantize --leave-output-tensor --pure in.gguf q4_k_m 8",
        "quantize --imatrix m.gguf --include-weights attn_v --include-weights ffn_down "
        "in.gguf q4_k_m 8",
        "quantize --imatrix m.gguf --exclude-weights attn in.gguf q4_k_m 8",
        "quantize --imatrix m.gguf --output-tensor-type q5_k --token-embedding-type q3_k "
        "--keep-split part-00001-of-00002.gguf q4_k_m 8",
        r"quantize --imatrix m.gguf --tensor-type '\.(\d*[13579])\.attn_k=q5_k' in.gguf q4_k_m 8",
        "quantize --imatrix m.gguf --tensor-type attn_v=q5_k --tensor-type ffn_down=q5_k "
        "--prune-layers 1,2 in.gguf q4_k_m 8",
        "quantize --imatrix m.gguf --override-kv chatglm.context_length=int:16 --prune-layers 2 "
        "in.gguf pruned.gguf copy 8",
        "split --split --split-max-tensors 28 in.gguf cut",
        "split --split-max-tensors 32 --no-tensor-first-split in.gguf cut",
        "split --merge part-00001-of-00002.gguf whole.gguf",
        "imatrix -m in.gguf -f text.txt -ngl 99 -c 64 --chunks 3 --chunk 1 --output-frequency 20 "
        "--parse-special --no-ppl",
        "imatrix -m in.gguf --in-file m.gguf,m2.gguf -o sum.gguf",
    ],
)
def test_both_tools_give_the_same_tensors(glmtool, inputs, monkeypatch, tmp_path, line):
    verb, *arguments = shlex.split(line)
    for folder in ("ours", "theirs"):
        shutil.copy(
            shutil.copytree(inputs, tmp_path / folder) / "m.gguf", tmp_path / folder / "m2.gguf"
        )
    known = {path.name for path in (tmp_path / "ours").iterdir()}
    monkeypatch.chdir(tmp_path / "theirs")
    peers.run(f"llama-{'gguf-' * (verb == 'split')}{verb}", *arguments)
    monkeypatch.chdir(tmp_path / "ours")
    done = glmtool(verb, *arguments)
    assert done.returncode == 0, done.stderr
    ours, theirs = (tensors_in(tmp_path / folder, known) for folder in ("ours", "theirs"))
    assert ours and {key: kind for key, (kind, _) in ours.items()} == {
        key: kind for key, (kind, _) in theirs.items()
    }
    for key, (_, data) in ours.items():
        np.testing.assert_allclose(
            data, theirs[key][1], rtol=1e-3 * (verb == "imatrix"), err_msg=str(key)
        )


@pytest.mark.peer
def test_both_converters_give_the_same_tensors(glmtool, tmp_path):
    source = real.glm4_json(
        synthetic.checkpoint(
            tmp_path / "source",
            vocab_size=151552,
            architectures=["Glm4ForCausalLM"],
            model_type="glm4",
            partial_rotary_factor=0.5,
        )
    )
    line = ["--outtype", "bf16", "--model-name", "Mine", "--no-lazy", "--use-temp-file", source]
    peers.run("convert_hf_to_gguf.py", "--outfile", "theirs.gguf", *line)
    assert glmtool("convert", "--outfile", "ours.gguf", *line).returncode == 0
    ours, theirs = map(judges.tensors, ("ours.gguf", "theirs.gguf"))
    assert ours.keys() == theirs.keys() and judges.metadata("ours.gguf")["general.name"] == "Mine"
    assert all(np.array_equal(ours[name].data, theirs[name].data) for name in ours)
