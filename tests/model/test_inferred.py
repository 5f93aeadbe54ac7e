"""llama.cpp infers some settings from other keys. Changing those must not change the model."""

from types import SimpleNamespace

import numpy as np
import pytest

from glmtool.convert import convert, quantize
from glmtool.release import check, edit, repair
from tests.support import judges, others, published, reference

TYPES, CONTEXT = "glm-dsa.attention.indexer.types", "glm-dsa.context_length"
TOKENS = reference.tokens()


@pytest.fixture(scope="module")
def early(tmp_path_factory):
    """A GLM-5.2 with an indexer on every layer and no key for them, and today's conversion."""
    folder = tmp_path_factory.mktemp("early")
    sizes = {"num_hidden_layers": 5, "max_position_embeddings": 1 << 20, "index_topk": 8}
    reference.saved(
        source := folder / "source", "5.2", indexer_types=["full"] * 3 + ["shared"] * 2, **sizes
    )
    sound = convert(source, folder / "sound.gguf", outtype="f32").files[0].path
    unstated = lambda fields: fields | {TYPES: None}  # noqa: E731
    path = others.rebuilt(sound, folder / "early.gguf", unstated, others.with_every_indexer)
    return SimpleNamespace(
        source=source, sound=sound, path=path, logits=judges.logits(sound, TOKENS)
    )


def shortened(path, verb):
    if verb is edit:
        return edit(path, "short.gguf", values={"{arch}.context_length": 4096}).written[0]
    setting = f"{judges.metadata(path)['general.architecture']}.context_length=int:4096"
    return quantize(path, "short.gguf", outtype="copy", override_kv=[setting]).files[0].path


@pytest.mark.parametrize("verb", [edit, quantize])
def test_a_shorter_context_leaves_the_indexers_as_they_were(early, tmp_path, verb):
    naive = published.copy(early.path, tmp_path / "naive.gguf", {CONTEXT: 4096})
    assert judges.error(judges.logits(naive, TOKENS), early.logits) > 1e-3
    assert np.array_equal(judges.logits(shortened(early.path, verb), TOKENS), early.logits)


def test_the_early_file_is_sound(early):
    assert not check(early.path, source=early.source).findings
    assert others.weights_step(early.path, early.source) == "passed"


def test_other_edits_add_no_key(early):
    edited = edit(early.path, dry_run=True, values={"general.name": "Mine"})
    assert [change.key for change in edited.changes] == ["general.name"]


def test_pruning_a_layer_keeps_the_others_indexers(early):
    path = quantize(early.path, "a.gguf", outtype="copy", prune_layers=[1]).files[0].path
    assert judges.metadata(path)[TYPES] == [True, True, False, False]


def test_a_guess_that_needs_an_absent_indexer_is_repaired(early, tmp_path):
    path = published.copy(early.sound, tmp_path / "a.gguf", {TYPES: None, CONTEXT: 4096})
    assert [finding.id for finding in repair(path, in_place=True).repaired] == ["indexer-types"]
    assert np.array_equal(judges.logits(path, TOKENS), early.logits)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("case", "unstated", "values"),
    [
        ("glm4 yarn", "rope.scaling.original_context_length", {"{arch}.context_length": 64}),
        ("5.3-flash", "swiglu_clamp_shexp", {"{arch}.swiglu_clamp_exp": [0.1] * 4}),
    ],
)
def test_an_edit_does_what_it_would_if_the_setting_were_stated(
    family, tmp_path, case, unstated, values
):
    key = f"{{arch}}.{unstated}"
    stated = published.copy(
        family(case).path, tmp_path / "stated.gguf", {key: 512} if "rope" in key else {}
    )
    bare = published.copy(stated, tmp_path / "bare.gguf", {key: None})
    naive = published.copy(bare, tmp_path / "naive.gguf", values)
    edited = [
        edit(each, f"edited-{each.name}", values=values).written[0] for each in (stated, bare)
    ]
    right, ours, wrong = (judges.logits(each, TOKENS) for each in (*edited, naive))
    assert np.array_equal(ours, right) and not np.array_equal(wrong, right)
