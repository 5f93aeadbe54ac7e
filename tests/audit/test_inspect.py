import pytest

from glmtool.eog import upstream
from glmtool.release import inspect
from tests.support import dialects, judges, published, tiny_vocab
from tests.support.published import ALL_IDS, EOM, EOS
from tests.support.templates import INVENTED


def test_the_facts_are_the_gguf_packages(tiny):
    found, tensors = inspect(tiny.path), judges.tensors(tiny.path).values()
    assert found.parameters == sum(tensor.n_elements for tensor in tensors)
    assert [(t.name, t.size) for t in found.tensors] == [(t.name, t.n_bytes) for t in tensors]
    assert (found.architecture, found.size) == ("chatglm", tiny.path.stat().st_size)
    assert (found.bits_per_weight, found.file_type, found.context) == (32, "F32", 512)
    assert (found.vocabulary_size, found.template) == (tiny_vocab.ROWS, tiny_vocab.TEMPLATE)
    assert found.metadata["chatglm.attention.layer_norm_rms_epsilon"] == 1e-5


def test_a_derived_format_is_shown_by_example(tmp_path, glmtool):
    invented = INVENTED["name, then json"]
    lines = glmtool(
        "inspect", dialects.speaker(tmp_path, invented.dialect, "x")
    ).stdout.splitlines()
    shown = [" ".join(line.split()) for line in lines]
    assert {"Reply format derived", "A thought <hmm>…</hmm>", f"A call {invented.example}"} <= {
        *shown
    }


def test_a_stop_token_that_llama_cpp_runs_past(tiny, tmp_path):
    path = published.copy(tiny.path, tmp_path / "a.gguf", {EOM: None, ALL_IDS: None})
    stops = {stop.text: (stop.llama_cpp_stops, stop.sources) for stop in inspect(path).stop_tokens}
    assert stops["<|observation|>"] == (False, ("GLM's marker for a tool's result",))
    assert stops["<|endoftext|>"] == (True, ("eos_token_id", "llama.cpp's list of spellings"))


@pytest.mark.parametrize(
    ("names", "changes"),
    [
        *(([name], {}) for name in sorted(upstream._NOTED - set(tiny_vocab.SPECIAL))),
        (["<|end|>", "<|call|>", "<|return|>"], {}),
        (["<|end|>", "<|calls|>", "<|flush|>"], {}),
        (["</s>", "<|tool_response>"], {}),
        (["</s>", '<rfl:parameter name="'], {}),
        (["<|fim_pad|>"], {"tokenizer.ggml.fim_pad_token_id": 70}),
        (["plain"], {EOS: None}),
        (["plain"], {EOM: None, "tokenizer.ggml.pre": "flint"}),
    ],
)
def test_llama_cpp_stops_where_we_say_it_does(tiny, tmp_path, names, changes):
    renamed = {"tokenizer.ggml.tokens": lambda tokens: tokens[: -len(names)] + names}
    path = published.copy(tiny.path, tmp_path / "a.gguf", renamed | changes, lambda *_: None)
    assert {s.id for s in inspect(path).stop_tokens if s.llama_cpp_stops} == judges.stop_set(path)
