import hashlib
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
import yaml
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from glmtool.audit.verification import stopping
from glmtool.convert.write import stream
from glmtool.measure.sample_text import TEXT
from glmtool.release import FaultError, check_folder, release
from glmtool.report import (
    BusyError,
    InputError,
    NoRoomError,
    NotFoundError,
    OptionError,
)
from glmtool.storage.disk.lock import locked_folder
from tests.support import judges, tiny_vocab
from tests.support.cases import sampled
from tests.support.files import abandoned_name, edit_json, write_json

OPTIONS = {"outtype": "q8_0,q5_1", "context": 64, "chunks": 2, "split_max_size": "50K"}
OPTIONS |= {"behaviour": False}
OPTIONS |= {"calibration_chunks": 1}
LAST_FILES = ["SHA256SUMS", "README.md", "manifest.json"]


@pytest.fixture(scope="module")
def released(speaker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    source = shutil.copytree(speaker.source, folder / "my *odd* <b>name")
    (source / "README.md").write_text("---\nlicense: mit\n---\n")
    (text := folder / "calibration.txt").write_text(TEXT)
    (recipe := folder / "recipe.toml").write_text("[outputs.Q8_0]\npure = true")
    options = OPTIONS | {"calibrate": text, "calibration_chunks": 2, "recipe": recipe}
    return release(source, folder / "out", **options), source, options


@pytest.fixture
def folder(released, tmp_path):
    return shutil.copytree(released[0].manifest.parent, tmp_path / "out")


def test_the_manifest_describes_the_folder(released, folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    files = {path.name: path.read_bytes() for path in folder.glob("*.gguf")}
    assert {f["name"]: (f["size"], f["sha256"]) for f in manifest["files"]} == {
        name: (len(data), hashlib.sha256(data).hexdigest()) for name, data in files.items()
    }
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=folder, check=True)
    assert {stop["id"] for stop in manifest["stop_tokens"]} == tiny_vocab.STOPS
    assert manifest["imatrix"]["text_sha256"] == hashlib.sha256(TEXT.encode()).hexdigest()
    models = {model["name"]: model for model in manifest["models"]}
    assert list(models) == ["F16", "Q8_0", "Q5_1"] and len(models["F16"]["files"]) > 1
    for model in models.values():
        keys = judges.metadata(folder / model["files"][0])
        assert (
            model["uses_imatrix"] == ("quantize.imatrix.file" in keys) == (model["name"] == "Q5_1")
        )
    assert (
        0 < models["Q8_0"]["quality"]["kl_divergence"] < models["Q5_1"]["quality"]["kl_divergence"]
    )
    assert all(report.findings == () for report in check_folder(folder))
    assert shlex.split(released[0].upload_command)[:3] == ["hf", "upload", "my *odd* <b>name-GGUF"]


def test_the_card_has_each_quant_and_keeps_names_as_text(folder):
    _, front, body = (folder / "README.md").read_text().split("---\n", 2)
    html = MarkdownIt("gfm-like", {"linkify": False}).render(body)
    assert yaml.safe_load(front)["license"] == "mit"
    assert "<h1>my *odd* &lt;b&gt;name GGUF</h1>" in html
    assert re.findall(r'.gguf">(\w+)</a>', html) == ["F16", "Q8_0", "Q5_1"]
    chart = ElementTree.parse(folder / "quality.svg")
    labels = [node.text for node in chart.iterfind(".//{*}text")]
    assert (labels.count("Q8_0"), labels.count("Q5_1")) == (2, 2)


def flip_last_byte(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


@pytest.mark.parametrize(
    ("damage", "id"),
    [
        (lambda folder: flip_last_byte(folder / "imatrix.gguf"), "file-changed"),
        (lambda folder: (folder / "imatrix.gguf").unlink(), "file-missing"),
        (lambda folder: (folder / "SHA256SUMS").write_text(""), "file-changed"),
        (lambda folder: (folder / "old.gguf.partial").touch(), "file-unlisted"),
        (lambda folder: (folder / "manifest.json").unlink(), "manifest-unusable"),
        (lambda folder: edit_json(folder / "manifest.json", schema_version=2), "manifest-unusable"),
        (
            lambda f: edit_json(
                f / "manifest.json", files=[{"name": "../a", "size": 1, "sha256": ""}]
            ),
            "manifest-unusable",
        ),
    ],
)
def test_check_holds_a_folder_to_its_manifest(folder, damage, id):
    damage(folder)
    assert [finding.id for finding in check_folder(folder)[0].findings] == [id]


def test_a_second_run_keeps_the_files_and_an_edited_card(released, folder, reporter):
    _, source, options = released
    models = json.loads((folder / "manifest.json").read_text())["models"]
    (folder / "README.md").write_text("Mine")
    max(folder.glob("*Q5_1*.gguf")).unlink()
    before = {path: path.stat().st_ino for path in folder.glob("*.gguf")}
    release(source, folder, reporter=reporter, **options)
    assert before == {path: path.stat().st_ino for path in before}
    manifest = json.loads((folder / "manifest.json").read_text())
    assert (manifest["models"], manifest["edited_files"]) == (models, ["README.md"])
    assert (folder / "README.md").read_text() == "Mine" and "is kept" in reporter.warnings[-1]


def test_a_card_that_was_not_edited_follows_the_ladder(released, folder):
    release(released[1], folder, **released[2] | {"outtype": "q5_1,f32"})
    assert "[F32]" in (folder / "README.md").read_text()


def test_one_release_at_a_time_and_never_into_the_source(speaker, tmp_path):
    with locked_folder(tmp_path / "out"), pytest.raises(BusyError):
        release(speaker.source, "out", **OPTIONS)
    with pytest.raises(OptionError, match=speaker.source.name):
        release(speaker.source, speaker.source, force=True)


def test_the_first_fault_ends_it_with_no_manifest(tiny, speaker, monkeypatch):
    monkeypatch.setattr(stopping, "_MAX_TOKENS", 4)
    with pytest.raises(FaultError, match=r"F32.*stopping"):
        release(tiny.source, "never-stops", **OPTIONS)
    assert not [*Path().glob("*/manifest.json"), *Path().glob("*/.baseline*")]


@pytest.mark.parametrize(
    ("options", "error", "named"),
    [
        ({"calibrate": "absent.txt"}, NotFoundError, "absent.txt"),
        ({"outtype": "q9"}, OptionError, "q9"),
        ({"context": 99999}, InputError, "99,999"),
        ({"recipe": "absent.toml"}, NotFoundError, "absent.toml"),
        ({"outtype": "iq1_s", "pure": True, "tensor_types": ["xyz=q8_0"]}, OptionError, "xyz"),
        ({"max_kl_for": {"q4_km": 1}}, OptionError, "q4_km.*Q8_0"),
        ({"overrule": "q4_km:loops"}, OptionError, "q4_km.*Q8_0"),
        ({"card_template": "broken.jinja"}, InputError, "broken.jinja"),
        ({"chat_template": "no_tools.jinja"}, FaultError, "template-"),
        ({"card_template": "typo.jinja"}, InputError, "'tabel'.*Did you mean table"),
        ({"card_template": "field.jinja"}, InputError, "manifest.nmae.*mean manifest.name"),
        ({"repository": "noslash"}, OptionError, "--repo"),
        ({"repository": "me/X-GGUF:Q4_0"}, OptionError, "--repo"),
        ({"repository": "https://huggingface.co/datasets/me"}, OptionError, "--repo"),
        ({"upload": True}, OptionError, "--repo"),
    ],
)
def test_bad_options_are_refused_before_converting(speaker, options, error, named):
    Path("broken.jinja").write_text("{% if %}")
    Path("field.jinja").write_text("{{ manifest.get('name') }} {{ manifest.nmae }}")
    Path("typo.jinja").write_text(
        "{% for m in manifest.models %}{{ loop.index }}{{ m }}{{ range(2) }}{% endfor %}{{ tabel }}"
    )
    Path("no_tools.jinja").write_text(
        tiny_vocab.TEMPLATE + "{% if tools %}{{ tools.a.b }}{% endif %}"
    )
    with pytest.raises(error, match=named):
        release(speaker.source, "out", **options)
    assert not Path("out").exists()


@pytest.mark.parametrize("name", sampled(LAST_FILES, lambda name: name == "README.md"))
def test_the_same_command_finishes_a_release_that_was_killed_at_its_end(
    released, folder, reporter, name
):
    _, source, options = released
    expected = {path.name: path.read_bytes() for path in folder.glob("[!.]*")}
    for unwritten in LAST_FILES[LAST_FILES.index(name) :]:
        (folder / unwritten).unlink()
    (folder / abandoned_name(name)).write_text("half")
    release(source, folder, reporter=reporter, **options)
    assert {path.name: path.read_bytes() for path in folder.glob("[!.]*")} == expected
    assert not any("edited" in warning for warning in reporter.warnings)


def test_a_forced_release_that_fails_leaves_no_manifest(released, folder, monkeypatch):
    _, source, options = released
    monkeypatch.setattr(stream, "encode_rows", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        release(source, folder, force=True, **options)
    assert not (folder / "manifest.json").exists()


def test_a_full_disk_is_refused_before_converting(speaker, monkeypatch):
    room = 1.5 * speaker.path.stat().st_size  # for any one file, but not for all
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=int(room)))
    with pytest.raises(NoRoomError):
        release(speaker.source, "out")
    assert not Path("out").exists()


def test_a_type_over_its_limit_is_left_out_and_the_others_are_kept(speaker):
    with pytest.raises(FaultError, match=r"Q5_1.*1e-30"):
        release(speaker.path, "out", max_kl=1e-30, max_kl_for={"q8_0": 1}, **OPTIONS)
    manifest = json.loads(Path("out/manifest.json").read_text())
    assert [[each["name"] for each in manifest[key]] for key in ("models", "left_out")] == [
        ["F16", "Q8_0"],
        ["Q5_1"],
    ]
    assert all(report.findings == () for report in check_folder("out"))
    assert "Q5_1" not in Path("out/README.md").read_text() and any(Path("out/.left-out").iterdir())


def test_converts_options_reach_the_files_and_pass_the_gate(speaker):
    write_json(Path("keys.json"), {"chatglm.context_length": 1024})
    Path("card.jinja").write_text("Mine, for {{ manifest.architecture }}.\n\n{{ table }}")
    corrections = {"metadata": "keys.json", "chat_template": "chat.jinja", "model_name": "New"}
    options = {"outtype": "q8_0", "tensor_types": ["ffn_up=f16"], "context": 64, "chunks": 2}
    Path("chat.jinja").write_text("{# new #}" + tiny_vocab.TEMPLATE)
    made = release(speaker.source, "out", card_template="card.jinja", **options, **corrections)
    keys = judges.metadata(made.files[1])
    assert (keys["chatglm.context_length"], keys["general.name"]) == (1024, "New")
    assert ModelCard.load("out/README.md").text.strip().startswith("Mine, for chatglm.\n\n| File")


def test_a_projector_is_released_and_checked(seer, monkeypatch):
    monkeypatch.setattr(stopping, "_MAX_TOKENS", 4)
    random = {"overrule": "stopping", "behaviour": False, "context": 64, "chunks": 2}
    for source, folder in ((seer("4.1v").source, "first"), (seer("4.1v").path, "second")):
        made = release(source, folder, outtype="q8_0", mmproj=True, **random)
        manifest = json.loads(made.manifest.read_text())
        assert manifest["projector"] == seer("4.1v").projector.name == manifest["files"][-1]["name"]
        assert ModelCard.load(f"{folder}/README.md").data.pipeline_tag == "image-text-to-text"
