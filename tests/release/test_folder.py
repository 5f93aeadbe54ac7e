"""A release's folder, on its second use and with the user's files in it."""

import json
import shutil
from pathlib import Path

import pytest

from glmtool.release import FaultError, check_folder, gate
from glmtool.report import ChangedError, ExistsError
from tests.support.cases import sampled
from tests.support.files import edit_json, with_other_weights

from .conftest import REPOSITORY, contents, shown

EDITABLE = ["README.md", "quality.svg", "Modelfile", "template", "params", "LICENSE"]
UNCALIBRATED = {"calibrate": None, "calibration_chunks": None}


def models():
    listed = json.loads(Path("out/manifest.json").read_text())["models"]
    return {model["name"]: model for model in listed}


def named(ending):
    return next(Path("out").glob(f"*{ending}.gguf"))


KINDS = ["file", "link", "forced link", "dry run"]


@pytest.mark.parametrize("kind", sampled(KINDS, lambda kind: kind in ("file", "forced link")))
def test_what_the_user_put_under_a_name_of_ours_is_refused_first(
    finished, again, no_converting, kind
):
    Path("mine").write_text("Mine")
    for name in [*shown(finished[0]), ".glmtool-ledger", ".glmtool-release.json"]:
        (folder := Path(f"with-{name}")).mkdir()
        if "link" in kind:
            (folder / name).symlink_to("../mine")
        else:
            shutil.copy("mine", folder / name)
        before = contents(folder)
        with pytest.raises(ExistsError):
            again(folder=folder, force=kind == "forced link", dry_run=kind == "dry run")
        assert contents(folder) == before and Path("mine").read_text() == "Mine"


@pytest.mark.parametrize("name", ["manifest.json", "SHA256SUMS", "imatrix.gguf", "*Q5_1.gguf"])
def test_a_changed_file_that_is_not_for_editing_is_refused_first(out, again, no_converting, name):
    with next(out.glob(name)).open("ab") as file:
        file.write(b"\n")
    before = contents(out)
    with pytest.raises(ChangedError if "Q5_1" in name else ExistsError):
        again(outtype="q5_1,q6_k")
    assert contents(out) == before


def test_edits_are_kept_and_uploaded_until_they_are_forced_out(hub, out, again):
    before = shown(out)
    for name in EDITABLE:
        (out / name).write_text(f"My {name}")
    again(upload=True)
    assert all((out / name).read_text() == f"My {name}" for name in EDITABLE)
    assert hub.targets[REPOSITORY].files == shown(out)
    again(force=True)
    assert shown(out) == before


def test_the_users_hidden_files_stay_as_they_are(finished, again):
    left_out = f".left-out/{next(finished[0].glob('*Q5_1.gguf')).name}"
    Path("out/.left-out").mkdir(parents=True)
    for name in (".baseline.logits", ".README.md", ".params", left_out):
        Path("out", name).write_text("Mine")
    Path("out/.template").symlink_to(".params")
    mine = contents("out")
    with pytest.raises(FaultError):
        again(max_kl_for={"q5_1": 0})
    assert mine.items() <= contents("out").items() and list(models()) == ["F16", "Q8_0"]


def test_nothing_is_moved_through_a_link_and_our_own_left_out_file_is_replaced(out, again):
    Path("elsewhere").mkdir()
    (out / ".left-out").symlink_to("../elsewhere")
    for _ in range(3):
        with pytest.raises(FaultError):
            again(max_kl_for={"q5_1": 0})
        if (out / ".left-out").is_symlink():
            (out / ".left-out").unlink()
    assert not contents("elsewhere") and not any(out.glob("*Q5_1.gguf"))


def test_a_type_is_added_by_naming_it_and_dropped_by_deleting_it(hub, out, again):
    before = models()
    again(outtype="q6_k", upload=True, **UNCALIBRATED)
    assert list(models()) == ["F16", "Q6_K", "Q8_0", "Q5_1"]
    assert before.items() <= models().items() and "imatrix.gguf" in hub.targets[REPOSITORY].files
    named("Q8_0").unlink()
    again(outtype="q6_k", upload=True, **UNCALIBRATED)
    assert list(models()) == ["F16", "Q6_K", "Q5_1"] and "Q8_0" not in str(shown(out)["README.md"])
    assert hub.targets[REPOSITORY].files == shown(out)
    assert all(report.findings == () for report in check_folder(out))


def test_a_type_is_added_with_the_releases_own_imatrix(out, again):
    again(outtype="q4_0", overrule="stopping", imatrix=out / "imatrix.gguf", **UNCALIBRATED)
    calibrated = [name for name, model in models().items() if model["uses_imatrix"]]
    assert calibrated == ["Q4_0", "Q5_1"] and check_folder(out)[0].findings == ()


def test_calibrating_a_type_that_was_made_plainly_is_refused_first(again):
    again(outtype="q6_k", **UNCALIBRATED)
    before = contents("out")
    with pytest.raises(ChangedError):
        again(outtype="q6_k")
    assert contents("out") == before


def test_a_type_that_failed_is_not_kept_and_the_earlier_ones_are(out, again, monkeypatch):
    def fail(*_):
        raise FaultError("It rambles.")

    with monkeypatch.context() as patch, pytest.raises(FaultError):
        patch.setattr(gate.Gate, "admit", fail)
        again(outtype="q6_k")
    again(outtype="q8_0", **UNCALIBRATED)
    assert list(models()) == ["F16", "Q8_0", "Q5_1"] and named("Q6_K").exists()


@pytest.mark.parametrize("name", ["model", "other"])
def test_the_types_of_other_weights_go_only_by_force(finished, out, again, name):
    source = shutil.copytree(finished[1]["source"], Path(name))
    with_other_weights(source / "model.safetensors")
    other = {"source": source, "baseline": "f32", "outtype": "f32", **UNCALIBRATED}
    before = contents(out)
    with pytest.raises(ChangedError):
        again(**other)
    assert contents(out) == before
    (out / "mine.gguf").write_text("Mine")
    again(**other | {"source": finished[1]["source"]}, force=True)
    assert {path.name for path in out.glob("*.gguf")} == {named("F32").name, "mine.gguf"}
    assert not (out / "quality.svg").exists()


def as_version_one_wrote(folder):
    """No ledger or receipts, hidden copies of the texts, and a manifest of the GGUFs alone."""
    for name in (".glmtool-ledger", ".glmtool-release.json"):
        (folder / name).unlink()
    for record in folder.glob(".*.resume"):
        heading = json.loads(record.read_text().splitlines()[0]) | {"version": 1}
        del heading["the source's content"]
        record.write_text(json.dumps(heading))
    for name in ("README.md", "Modelfile", "template", "params"):
        shutil.copy(folder / name, folder / f".{name}")
    edit_json(path := folder / "manifest.json", "other_files", "edited_files")
    manifest = json.loads(path.read_text())
    for model in manifest["models"]:
        del model["imatrix"], model["calibration"]
    path.write_text(json.dumps(manifest, indent=2) + "\n")


def test_a_release_with_no_ledger_opens_whole(hub, out, again):
    as_version_one_wrote(out)
    hub.publish(REPOSITORY, shown(out))
    (out / "README.md").write_text("My card")
    before = contents(out)
    assert all(report.findings == () for report in check_folder(out))
    again(dry_run=True, upload=True)
    assert contents(out) == before
    again(outtype="q6_k", upload=True)
    changed = {name for name in before if contents(out)[name] != before[name]}
    assert changed == {"manifest.json", "SHA256SUMS", "quality.svg"}
    assert list(models()) == ["F16", "Q8_0", "Q6_K", "Q5_1"]
    assert hub.targets[REPOSITORY].files == shown(out)


@pytest.mark.parametrize("name", ["SHA256SUMS", "manifest.json", "*Q5_1.gguf"])
def test_a_release_with_no_ledger_is_not_trusted_where_it_changed(out, again, name):
    as_version_one_wrote(out)
    path = next(out.glob(name))
    path.write_bytes(path.read_bytes()[:-1] + b" ")
    with pytest.raises(ChangedError if "Q5_1" in name else ExistsError):
        again()
