"""transformers ignores these layers, so llama.cpp's loader judges their names and shapes."""

import llama_cpp
import pytest

from glmtool.convert import convert
from glmtool.report import (
    NeedsOptionError,
)
from tests.support import judges, reference
from tests.support.cases import covering
from tests.support.mtp import FAMILIES, add_mtp_shard, declare


def layers_that_llama_cpp_loads(path):
    parameters = llama_cpp.llama_model_default_params()
    parameters.load_mtp = True
    model = llama_cpp.llama_model_load_from_file(bytes(path), parameters)
    assert model
    counts = llama_cpp.llama_model_n_layer(model), llama_cpp.llama_model_n_layer_nextn(model)
    llama_cpp.llama_model_free(model)
    return counts


@pytest.mark.parametrize(("case", "own_ends"), covering(FAMILIES, [True, False]))
def test_they_are_kept_or_dropped_and_change_no_logits(tmp_path, case, own_ends, reporter):
    model = reference.saved(tmp_path, case)
    depth = add_mtp_shard(tmp_path, model, own_ends)
    declare(tmp_path, 1)
    for keep in (True, False):
        assert reference.error(tmp_path, model, mtp=keep, reporter=reporter) < 1e-4
        assert layers_that_llama_cpp_loads(tmp_path / "model.gguf") == (depth, int(keep))
        written = judges.tensors(tmp_path / "model.gguf")
        assert (f"blk.{depth}.nextn.embed_tokens.weight" in written) == (keep and own_ends)
    assert not any("multi-token" in notice for notice in reporter.notices)


@pytest.mark.parametrize(("case", "declared"), covering(FAMILIES, [0, 1]))
def test_the_block_count_follows_the_tensors(tmp_path, case, declared, reporter):
    model = reference.saved(tmp_path, case)
    if not declared:
        add_mtp_shard(tmp_path, model)
    declare(tmp_path, declared)
    assert reference.error(tmp_path, model, reporter=reporter) < 1e-4
    assert layers_that_llama_cpp_loads(tmp_path / "model.gguf")[1] == 1 - declared
    assert f"declares {declared} multi-token prediction layers" in reporter.notices[0]


@pytest.mark.parametrize("without", ["eh_proj", "enorm"])
def test_half_a_layer_is_refused_unless_it_is_dropped(tmp_path, without):
    model = reference.saved(tmp_path, "4.5")
    add_mtp_shard(tmp_path, model, without=without)
    declare(tmp_path, 1)
    with pytest.raises(NeedsOptionError, match=rf"model\.layers\.3\.{without}.*--no-mtp"):
        convert(tmp_path)
    assert reference.error(tmp_path, model, mtp=False) < 1e-4
