"""--best, --size-only, the names of targets, and types that need an imatrix."""

import re
from pathlib import Path

import pytest
from gguf import LlamaFileType

from glmtool.convert import convert
from glmtool.convert.mixes import read_outputs
from glmtool.convert.optimize.search import refining
from glmtool.library.hub_gguf import choose_gguf
from glmtool.options.convert import TypeOptions
from glmtool.report import InputError, OptionError
from tests.support import judges, synthetic

from .conftest import WIDE

QUICK = {"calibrate": "text.txt", "calibration_chunks": 2, "threads": 1}


@pytest.fixture
def wide(tmp_path):
    return synthetic.checkpoint(tmp_path / "wide", **WIDE)


def weights_size(file):
    return sum(tensor.size for tensor in file.tensors)


@pytest.mark.usefixtures("short_search")
def test_each_type_keeps_its_name_and_its_size(wide, reporter):
    types = "q3_k_m,q8_0,bf16"
    stock = convert(wide, "stock/", outtype=types, dry_run=True).files
    best = convert(wide, "best/", outtype=types, best=True, reporter=reporter, **QUICK).files
    assert [file.path.name for file in best] == [file.path.name for file in stock]
    assert [(file.gptq, bool(file.search)) for file in best] == [
        (True, True),
        *[(False, False)] * 2,
    ]
    assert 0.9 * weights_size(stock[0]) < weights_size(best[0]) <= weights_size(stock[0])
    assert judges.metadata(best[0].path)["general.file_type"] == LlamaFileType.MOSTLY_Q3_K_M
    assert best[0].search.kl_divergence < best[0].search.stock_kl_divergence
    assert any(re.search("minute.*memory.*scratch.*files", line) for line in reporter.notices)


def test_a_size_below_the_rules_floors_gets_the_stock_mix(wide):
    (stock,) = convert(wide, outtype="tq1_0", dry_run=True).files
    (best,) = convert(wide, outtype="tq1_0", best=True, dry_run=True, **QUICK).files
    assert best.name == "TQ1_0" and weights_size(best) <= weights_size(stock)


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ({"target_size": "14g"}, "14GB"),
        ({"target_size": "14000M"}, "14GB"),
        ({"target_size": "13.50 GiB"}, "13.5GiB"),
        ({"target_size": 14_000_000_001}, "14.000000001GB"),
        ({"target_size": "100G"}, "100GB"),
        ({"target_bpw": 4}, "4bpw"),
        ({"target_bpw": 4.0000001}, "4.0000001bpw"),
    ],
)
def test_a_size_is_spelled_in_full(target, name):
    assert [mix.name for mix in read_outputs(TypeOptions(**target)).mixes] == [name]


def test_a_target_is_named_after_its_size_and_the_nearest_type(wide):
    (stock,) = convert(wide, outtype="q6_k", dry_run=True).files
    sizes = [stock.size, stock.size + 1]
    files = convert(wide, "out/", target_size=sizes, measure=False).files
    names = [file.path.name for file in files]
    for file in files:
        assert re.search(r"-[\d.]+[KM]B-Q6_K\.gguf$", file.path.name)
        assert judges.metadata(file.path)["general.file_type"] == LlamaFileType.MOSTLY_Q6_K
        assert choose_gguf(names, file.name, "a/b") == [file.path.name]
        assert choose_gguf([file.path.name], "Q6_K", "a/b") == [file.path.name]


@pytest.mark.usefixtures("short_search")
@pytest.mark.parametrize("clear_lead", [0, 100], ids=["in the trials", "when finished"])
def test_a_smaller_stock_mix_that_wins_takes_the_targets_label(wide, monkeypatch, clear_lead):
    def run(runner, mix, **_):
        is_small = runner.space.layout(mix).size <= small.size + 1000
        return refining.Trial(mix, 0.1 if is_small else 0.5 if mix.name == "Q8_0" else 1)

    monkeypatch.setattr(refining, "_CLEAR_LEAD", clear_lead)
    monkeypatch.setattr(refining.TrialRunner, "run", run)
    small, large = convert(wide, outtype="q6_k,q8_0", dry_run=True).files
    (file,) = convert(wide, target_size=large.size - 5000, **QUICK).files
    assert file.type == "Q8_0" and file.name.endswith("-Q8_0")
    assert [t.type for t in file.tensors] == [t.type for t in small.tensors]


def test_a_recipe_asks_for_the_best_of_some_outputs():
    Path("r.toml").write_text(
        "[outputs.Q4_K_M]\nbest = true\n[outputs.Q6_K]\n[outputs.Q8_0]\nbest = true\n"
        '[outputs.gpu]\ntarget_size = "1G"\nbest = true\nsize_only = true'
    )
    mixes = read_outputs(TypeOptions(recipe=Path("r.toml"))).mixes
    assert [(mix.name, mix.gptq, getattr(mix, "size_only", None)) for mix in mixes] == [
        ("Q4_K_M", True, False),
        ("Q6_K", False, None),
        ("Q8_0", False, None),
        ("gpu", True, True),
    ]
    mixes = read_outputs(TypeOptions(recipe=Path("r.toml"), best=True, size_only=True)).mixes
    assert [getattr(mix, "size_only", None) for mix in mixes] == [True, True, None, True]


@pytest.mark.parametrize(
    ("keys", "options", "is_searched", "gptq"),
    [
        ("best = false", {"best": True}, False, False),
        ("best = false", {"best": True, "gptq": True}, False, True),
        ("gptq = false", {"gptq": True}, False, False),
        ("gptq = false", {"best": True}, True, False),
        ("best = true\ngptq = false", {}, True, False),
        ("size_only = false", {"best": True, "size_only": True}, True, True),
    ],
)
def test_a_recipes_false_wins_over_the_command(keys, options, is_searched, gptq):
    Path("r.toml").write_text(f"[outputs.Q4_0]\n{keys}")
    (mix,) = read_outputs(TypeOptions(recipe=Path("r.toml"), **options)).mixes
    assert (getattr(mix, "size_only", None), mix.gptq) == (False if is_searched else None, gptq)


@pytest.mark.parametrize(("more", "outtype"), [("[outputs.Q4_0]", None), ("", "q4_0")])
def test_a_recipes_names_must_differ_in_more_than_case(more, outtype):
    Path("r.toml").write_text(f"{more}\n[outputs.q4_0]")
    with pytest.raises(OptionError, match="Q4_0 and q4_0"):
        read_outputs(TypeOptions(recipe=Path("r.toml"), outtype=outtype))


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"best": True}, OptionError),
        ({"best": True, "outtype": "q4_k_m", "pure": True}, OptionError),
        ({"size_only": True, "outtype": "q4_k_m"}, OptionError),
        ({"recipe": Path("r.toml")}, InputError),
    ],
)
def test_options_that_would_do_nothing_are_refused(options, error):
    Path("r.toml").write_text("[outputs.Q4_K_M]\nsize_only = true")
    with pytest.raises(error):
        read_outputs(TypeOptions(**options))


@pytest.mark.parametrize(
    "types", [{"outtype": "iq2_s"}, {"outtype": "q4_k_m", "tensor_types": ["ffn_up=iq2_xs"]}]
)
def test_a_type_that_needs_an_imatrix_is_calibrated(wide, types):
    (file,) = convert(wide, calibration_chunks=1, threads=1, **types).files
    assert "quantize.imatrix.file" in judges.metadata(file.path)
    assert "IQ2_XS" in {tensor.type for tensor in file.tensors}
    with pytest.raises(OptionError):
        convert(wide, "parts/", part="1/2", split_max_tensors=4, **types)
