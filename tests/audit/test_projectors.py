import json
import shutil

import pytest

from glmtool.convert import convert
from glmtool.release import check, diff, edit, inspect, repair
from glmtool.report import (
    UnsupportedError,
)
from tests.support.files import edit_json


def found(path, **options):
    return {finding.id for finding in check(path, **options).findings}


def test_convert_prints_both_paths(seer, glmtool):
    model, projector = glmtool(
        "convert", seer("4.1v").source, "--mmproj", "--outtype", "q8_0"
    ).stdout.split()
    assert projector == f"mmproj-{model.replace('Q8_0', 'F32')}"
    described = json.loads(glmtool("inspect", model, "--json").stdout)
    assert described["projector_file"] == projector
    assert inspect(projector).projector.kind == "glm4v"


def test_convert_refuses_what_it_cannot_do_by_name(checkpoint):
    with pytest.raises(UnsupportedError, match="--mmproj"):
        convert(checkpoint, mmproj=True)
    edit_json(checkpoint / "config.json", architectures=["GlmLoopForConditionalGeneration"])
    with pytest.raises(UnsupportedError, match=r"GLM-5\.4"):
        convert(checkpoint)


def test_check_finds_a_projector_that_does_not_fit(seer, tmp_path):
    made = seer("4.5v")
    assert found(made.projector, deep=True) == set() and "projector-misfit" not in found(made.path)
    assert "projector-misfit" in found(made.path, mmproj=seer("5.3-flash").projector)
    wider = tmp_path / made.projector.name
    edit(
        made.projector,
        wider,
        values={"clip.vision.projection_dim": 128},
        remove=["clip.vision.image_mean"],
    )
    assert "projector-misfit" in found(shutil.copy(made.path, tmp_path))
    assert found(wider) == {"projector-misfit", "projector-keys"}
    assert len(diff(made.projector, wider).differences) == 2


def test_rope_sections_are_missed_and_repaired(seer, tmp_path):
    made = seer("4.5v")
    edit(made.path, bare := tmp_path / made.path.name, remove=["glm4moe.rope.dimension_sections"])
    assert "rope-sections" not in found(bare)  # nothing shows that it sees
    shutil.copy(made.projector, tmp_path)
    assert "rope-sections" in found(bare)
    repair(bare, in_place=True, source=made.source)
    assert not diff(made.path, bare).differences
