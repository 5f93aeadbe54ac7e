import json
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers.utils.chat_template_utils import render_jinja_template

from glmtool.chat import Hardware
from glmtool.convert import convert, quantize
from glmtool.measure import calibration_run as job
from glmtool.measure.sample_text import TEXT
from glmtool.model.model_file import open_whole_model
from glmtool.native.batched_experts import BatchedExperts
from glmtool.release import edit, imatrix
from glmtool.report import (
    BusyError,
    ExistsError,
    InputError,
    MismatchError,
    Reporter,
)
from tests.convert.test_mtp import add_mtp_shard
from tests.support import judges, published, real, reference, synthetic, tiny_vocab

SHORT = {"text": "text.txt", "context": 64, "chunks": 4}


@pytest.fixture(autouse=True)
def text(tmp_path):
    (tmp_path / "text.txt").write_text(TEXT.replace("\r", ""))
    return (tmp_path / "text.txt").read_text()


def arrays(path):
    return {name: np.array(tensor.data) for name, tensor in judges.tensors(path).items()}


def test_the_values_are_the_mean_squares_that_transformers_sees(family, text):
    made, inputs = family("4.5"), {}
    chunks = np.reshape(judges.token_ids(made.path, [text])[0][:256], (4, 64))
    chunks[:, :2] = tiny_vocab.ids("[gMASK]", "<sop>")
    layer = made.model.model.layers[1]
    modules = {"attn_q": layer.self_attn.q_proj, "attn_output": layer.self_attn.o_proj}
    modules |= {"experts": layer.mlp.experts, "head": made.model.lm_head}
    hooks = [
        m.register_forward_pre_hook(lambda _, x, n=n: inputs.update({n: x}))
        for n, m in modules.items()
    ]
    with torch.no_grad():
        loss = made.model(torch.tensor(chunks)).logits[:, 32:63].log_softmax(-1)
    for hook in hooks:
        hook.remove()
    exact = Hardware(cache_type_k="f32", cache_type_v="f32", flash_attention=False)
    result = imatrix(made.path, "m.gguf", process_output=True, hardware=exact, **SHORT)
    ours = arrays(result.path)
    for name, stem in {
        "attn_q": "blk.1.attn_q",
        "attn_output": "blk.1.attn_output",
        "head": "output",
    }.items():
        assert ours[f"{stem}.weight.counts"] == 256
        np.testing.assert_allclose(
            ours[f"{stem}.weight.in_sum2"][0], inputs[name][0].square().sum((0, 1)), 1e-3
        )
    hidden, chosen = inputs["experts"][:2]
    for expert in range(8):
        rows = hidden[(chosen == expert).any(1)]
        gate, up = (rows @ layer.mlp.experts.gate_up_proj[expert].detach().T).chunk(2, 1)
        for part, seen in {"up": rows, "down": torch.nn.functional.silu(gate) * up}.items():
            assert ours[f"blk.1.ffn_{part}_exps.weight.counts"][expert] == len(rows)
            np.testing.assert_allclose(
                ours[f"blk.1.ffn_{part}_exps.weight.in_sum2"][expert], seen.square().sum(0), 1e-3
            )
    surprise = -loss.gather(2, torch.tensor(chunks[:, 33:, None])).mean()
    assert result.perplexity == pytest.approx(surprise.exp().item(), rel=1e-3)


@pytest.mark.parametrize("outtype", ["f16", "bf16"])
def test_batched_experts_give_what_ggml_does(family, monkeypatch, outtype):
    path, calls = quantize(family("4.5").path, "half.gguf", outtype=outtype).written[0], []
    multiply = BatchedExperts._multiply
    monkeypatch.setattr(BatchedExperts, "_multiply", lambda *given: calls.append(multiply(*given)))
    ours = arrays(imatrix(path, "blas.gguf", **SHORT).path)
    assert calls
    monkeypatch.setattr(BatchedExperts, "_suits", lambda *_: False)
    theirs = arrays(imatrix(path, "ggml.gguf", **SHORT).path)
    for name in (name for name in theirs if name.endswith("in_sum2")):
        np.testing.assert_allclose(ours[name].sum(0), theirs[name].sum(0), 0.1, err_msg=name)


@pytest.mark.parametrize("case", ["glm", "4.7-flash", "5.3-flash"])
def test_it_covers_every_matrix_and_quantises_as_llama_cpp_does(family, case):
    made = family(case)
    result = imatrix(made.path, "m.gguf", **SHORT)
    assert not [name for name in result.tensors_without_data if "indexer" not in name]
    for source, verb in ((made.path, quantize), (made.source, convert)):
        (file,) = verb(source, "q.gguf", outtype="q4_0", imatrix=result.path, force=True).files
        assert judges.metadata(file.path)["quantize.imatrix.chunks_count"] == 4


def test_experts_that_never_fired_are_listed(family, tmp_path):
    def shun_two(name, data):
        data[:2] -= 100 * (name == "blk.2.exp_probs_b.bias")
        return data

    path = published.copy(family("4.5").path, tmp_path / "a.gguf", {}, shun_two)
    unused = imatrix(path, "m.gguf", **SHORT).unused_experts
    assert {0, 1} <= set(unused["blk.2.ffn_down_exps.weight"]) != set(range(8))


def test_the_mtp_layer_has_no_data_and_the_matrix_still_serves(tmp_path):
    add_mtp_shard(source := tmp_path / "source", reference.saved(source, "4.5"))
    result = imatrix(convert(source, "a.gguf").written[0], "m.gguf", **SHORT)
    assert {name[:6] for name in result.tensors_without_data} == {"blk.3."}
    for mtp in (True, False):
        assert convert(source, f"{mtp}.gguf", outtype="q4_0", imatrix="m.gguf", mtp=mtp).written


class Impatient(Reporter):
    def __init__(self, patience):
        self.patience, self.done = patience, 0

    def steps(self, label, total):
        def step(note):
            self.done += 1
            assert "perplexity" in note
            if self.done == self.patience:
                raise KeyboardInterrupt

        return nullcontext(step)


def test_an_interrupted_run_goes_on_to_the_same_bytes(family, monkeypatch, tmp_path):
    monkeypatch.setattr(job, "_WORK_PER_SAVE", 0)
    path = family("4.5").path
    with pytest.raises(KeyboardInterrupt):
        imatrix(path, "m.gguf", reporter=Impatient(3), **SHORT)
    assert not Path("m.gguf").exists()
    with pytest.raises(ExistsError, match=r"\.m\.gguf\.resume"):
        imatrix(path, "m.gguf", **SHORT | {"context": 32})
    resumed = imatrix(path, "m.gguf", reporter=(counter := Impatient(None)), **SHORT)
    assert imatrix(path, "m.gguf", reporter=counter, **SHORT) == resumed and counter.done == 1
    assert resumed.path.read_bytes() == imatrix(path, "whole.gguf", **SHORT).path.read_bytes()
    assert not list(tmp_path.glob(".*.resume"))
    with pytest.raises(ExistsError):
        imatrix(path, "m.gguf", **SHORT | {"chunks": 5})


def interrupted(path):
    with pytest.raises(KeyboardInterrupt):
        imatrix(path, "m.gguf", reporter=Impatient(2), **SHORT)
    return Path(".m.gguf.resume")


def test_damaged_sums_are_never_used(family):
    path = family("4.5").path
    expected = imatrix(path, "whole.gguf", **SHORT).path.read_bytes()
    for damaged in (interrupted(path), Path("m.gguf")):
        damaged.write_bytes(damaged.read_bytes()[:-2000] + bytes(2000))
        if damaged.name == "m.gguf":
            with pytest.raises(ExistsError):
                imatrix(path, "m.gguf", **SHORT)
        else:
            assert imatrix(path, "m.gguf", **SHORT).path.read_bytes() == expected


def test_progress_is_not_used_for_weights_that_differ_inside_a_tensor(family):
    interrupted(path := Path(shutil.copy(family("4.5").path, "model.gguf")))
    tensor = open_whole_model(path).tensors["blk.0.ffn_up.weight"]
    with path.open("r+b") as file:
        file.seek(tensor.start + tensor.size // 2)
        file.write(bytes(tensor.size // 2))
    with pytest.raises(ExistsError):
        imatrix(path, "m.gguf", **SHORT)


@pytest.mark.parametrize("is_link", [False, True])
def test_a_users_file_under_the_records_name_is_left_alone(family, is_link):
    path, record = family("4.5").path, Path(".m.gguf.resume")
    other = imatrix(path, "other.gguf", **SHORT).path
    if is_link:
        record.symlink_to("mine.txt")
    record.write_text("Mine")
    with pytest.raises(ExistsError):
        imatrix(path, "m.gguf", force=True, **SHORT)
    imatrix(None, "m.gguf", merge=[other])
    assert (record.read_text(), record.is_symlink()) == ("Mine", is_link)


def test_a_second_run_on_one_output_is_refused_at_once(family):
    path = family("4.5").path

    class Meddling(Impatient):
        def steps(self, label, total):
            with pytest.raises(BusyError):
                imatrix(path, "m.gguf", **SHORT)
            return super().steps(label, total)

    assert imatrix(path, "m.gguf", reporter=Meddling(None), **SHORT).path.exists()


def test_merging_adds_sums_and_counts(family):
    path = family("4.5").path
    one, other = (imatrix(path, f"{n}.gguf", **SHORT | {"chunks": n}).path for n in (2, 3))
    merged = imatrix(None, "m.gguf", merge=[one, other])
    added = imatrix(path, "a.gguf", merge=[one], **SHORT | {"chunks": 3})
    assert (merged.chunks, added.chunks, merged.perplexity) == (5, 5, None)
    for result in (merged, added):
        expected = {name: values + arrays(other)[name] for name, values in arrays(one).items()}
        assert all((values == expected.pop(n)).all() for n, values in arrays(result.path).items())
        assert not expected


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"hidden_size": 128, "head_dim": 32}, "blk.0."),
        ({"num_hidden_layers": 3}, r"\b2\b.*\b3\b"),
        ({"num_hidden_layers": 1}, r"\b2\b.*\b1\b"),
        ({"vocab_size": 352}, "glmtool.imatrix.model"),  # which draws other weights
    ],
)
def test_a_matrix_of_another_model_is_refused_before_anything_is_written(
    tiny, tmp_path, changes, named
):
    matrix = imatrix(tiny.path, "m.gguf", **SHORT).path
    other = synthetic.checkpoint(tmp_path / "other", **changes)
    whole = convert(other, "other.gguf").files[0].path
    for verb, source in ((convert, other), (quantize, whole)):
        with pytest.raises(MismatchError, match=f"m.gguf.*{named}"):
            verb(source, "out/", outtype="q4_0", imatrix=matrix)
    with pytest.raises(MismatchError):
        imatrix(whole, "out/m.gguf", merge=[matrix])
    assert not Path("out").exists()
    if "vocab_size" in changes:
        edit(matrix, in_place=True, remove=["glmtool.imatrix.model"])
        assert quantize(whole, outtype="q4_0", imatrix=matrix).written


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-32", "\r")]
)
def test_text_as_people_save_it(tiny, text, encoding, newline):
    plain = imatrix(tiny.path, "plain.gguf", **SHORT).path
    Path("text.txt").write_text(text, encoding, newline=newline)
    assert imatrix(tiny.path, "m.gguf", **SHORT).path.read_bytes() == plain.read_bytes()


@pytest.mark.parametrize(
    ("option", "content", "named"),
    [
        ("text", b"Hello there", "512.*1,024"),
        ("text", "café".encode("latin-1"), "UTF-8"),
        ("text", "Hello".encode("utf-16-le"), "UTF-16"),
        (
            "messages",
            b'[{"role": "user", "content": "a"}]\n\n{"words": "b"}',
            "Line 3 of .*messages",
        ),
        (
            "messages",
            b'{"messages": [{"role": "user", "content": "a"}]}\n{"mess',
            "Line 2 ",
        ),
        ("messages", b"", "1,024"),
    ],
)
def test_bad_input(tiny, option, content, named):
    Path("input").write_bytes(content)
    with pytest.raises(InputError, match=named):
        imatrix(tiny.path, "m.gguf", **{option: "input"})


def test_conversations_are_rendered_as_transformers_renders_them(tiny, tmp_path):
    template = real.text("GLM-4.7/chat_template.jinja")
    path = published.copy(tiny.path, tmp_path / "a.gguf", {published.TEMPLATE: template})
    tools = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": {"a": 1}}}
    messages = [
        {"role": "user", "content": "Hello"},
        {"role": "assistant", "content": "", "reasoning_content": "Call it.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "123"},
        {"role": "user", "content": "And?"},
        {"role": "assistant", "content": "Paris", "reasoning_content": "Say it."},
    ]
    line = json.dumps({"messages": messages, "tools": tools})
    Path("chats.jsonl").write_text(f"{line}\n\n{line}\n", "utf-16", newline="\r\n")
    (rendered,), _ = render_jinja_template(
        [messages], tools, chat_template=template, clear_thinking=False
    )
    assert "Call it." in rendered
    Path("text.txt").write_text(2 * rendered)
    ours = imatrix(path, "m.gguf", messages="chats.jsonl", context=64)
    theirs = imatrix(path, "t.gguf", text="text.txt", context=64, parse_special=True)
    assert published.tensor_bytes(ours.path) == published.tensor_bytes(theirs.path)
