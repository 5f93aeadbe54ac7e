"""What a downloader reads, and what the publisher is told."""

import json
import re
import shutil
from pathlib import Path
from typing import get_args, get_type_hints
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from glmtool.audit.verification.outcome import StepResult
from glmtool.convert import convert
from glmtool.measure.sample_text import TEXT
from glmtool.release import LeftOutError, check_folder, edit, imatrix, release, verify
from glmtool.release.card import card_of
from glmtool.report import ChangedError, MismatchError, NotFoundError, OptionError
from tests.support import judges

from .conftest import SHORT, contents

QUICK = SHORT | {"calibration_chunks": 1}

VERDICTS = {*get_args(get_type_hints(StepResult)["verdict"])}


def manifest_of(folder):
    return json.loads(Path(folder, "manifest.json").read_text())


def rendered(text):
    """The card as a tree of HTML, by a Markdown parser that is not ours."""
    html = MarkdownIt("gfm-like", {"linkify": False}).render(text.split("---\n", 2)[2])
    return ElementTree.fromstring(f"<body>{html}</body>")


def table(card, column):
    """The table that has this column, as its rows by their first cell."""
    for found in card.iter("table"):
        titles, *rows = (["".join(cell.itertext()) for cell in row] for row in found.iter("tr"))
        if column in titles:
            return {row[0]: dict(zip(titles, row, strict=True)) for row in rows}
    raise KeyError(column)


@pytest.fixture(scope="module")
def compared(speaker, tmp_path_factory):
    """A Q5_1 that departs from the stock mix and is over its limit, beside someone else's Q4_0."""
    folder = tmp_path_factory.mktemp("compared")
    source = shutil.copytree(speaker.source, folder / "checkpoint-500")
    (theirs,) = convert(source, folder / "their <i>|*Q4_0.gguf", outtype="q4_0").files
    (recipe := folder / "recipe.toml").write_text(
        "[outputs.Q8_0]\n[outputs.Q5_1.tensor_types]\nffn = 'q8_0'"
    )
    options = {"recipe": recipe, "against": [theirs.path], "repository": "me/Coder-GGUF"}
    options |= {"max_kl_for": {"q5_1": -1}, "overrule": ["q5_1:baseline"], "calibration_chunks": 1}
    return release(source, folder / "out", context=64, chunks=8, **options)


def test_rivals_are_in_the_table_and_the_chart_and_not_in_the_release(compared):
    folder = compared.manifest.parent
    card, manifest = rendered((folder / "README.md").read_text()), manifest_of(folder)
    rows, figures = table(card, "KL divergence"), {row.name: row for row in compared.models}
    assert rows.keys() == {"Q8_0", "Q5_1", "stock Q5_1", "their <i>|*Q4_0"}
    for name, row in rows.items():
        shown, quality = float(row["KL divergence"].split()[0]), figures[name].quality
        assert shown == pytest.approx(quality.kl_divergence, rel=0.01, abs=1e-5)
        assert {"Prose", "Code", "Chinese"} <= row.keys()
    assert rows.keys() < table(card, "Replies that loop").keys()
    labels = [
        node.text for node in ElementTree.parse(folder / "quality.svg").iterfind(".//{*}text")
    ]
    assert all(labels.count(name) == 2 for name in rows)
    assert table(card, "Quality").keys() == {"F16", "Q8_0", "Q5_1"}
    assert [rival["comparison"]["model"] for rival in manifest["rivals"]] == ["Q5_1", "Q5_1"]
    assert len([*folder.glob("*.gguf*")]) == 4 and str(folder.parent) not in json.dumps(manifest)


def test_the_stock_rival_is_llama_quantizes_mix_with_the_same_imatrix(compared):
    folder = compared.manifest.parent
    options = {"outtype": "q5_1", "imatrix": folder / "imatrix-default.gguf", "dry_run": True}
    (stock,) = convert(folder.parent / "checkpoint-500", **options).files
    found = manifest_of(folder)["rivals"][0]
    assert found["uses_imatrix"] and 0 <= found["size"] - stock.size < 400  # the release's own keys


def test_a_step_that_was_overruled_is_never_called_passed(compared):
    card = rendered((compared.manifest.parent / "README.md").read_text())
    result = table(card, "Check")["KL divergence is within the limit"]["Result"]
    assert re.fullmatch(r"Passed: Q8_0\. .*overruled.*: Q5_1\.", result)
    assert "overruled" in "".join(card.find("blockquote").itertext())
    assert [name for name, row in table(card, "Quality").items() if "Failed" in row["Quality"]] == [
        "Q5_1"
    ]
    assert manifest_of(compared.manifest.parent)["recommended"] == "Q8_0"


@pytest.mark.parametrize("verdict", sorted(VERDICTS - {"passed", "failed"}))
def test_only_a_step_that_passed_is_shown_as_passed(compared, verdict):
    manifest = manifest_of(compared.manifest.parent)
    for step in (step for model in manifest["models"] for step in model["steps"]):
        step["verdict"] = verdict
    card = rendered(card_of(manifest, {}, None, None))
    assert "passed" not in "".join(card.itertext()).lower()
    assert (card.find("blockquote") is not None) == (verdict in ("degraded", "overruled"))


def test_the_card_says_how_to_use_the_model(compared):
    manifest = manifest_of(compared.manifest.parent)
    manifest["usage"] |= {"sampling": {"temperature": 0.6}, "prompt_format": "```\n<b>{prompt}"}
    manifest["models"][1]["search"] = {"relative_speed": 0.87}
    card = rendered(card_of(manifest, {}, None, None))
    assert "temperature 0.6" in "".join(card.itertext())
    assert card.findall("pre/code")[-1].text == "```\n<b>{prompt}\n"
    files = table(card, "Quality")
    assert files[manifest["models"][1]["name"]]["Speed on a CPU"].startswith("0.87")
    assert sum(title.startswith("Memory at") for title in files["F16"]) == 2
    short, long = manifest["models"][0]["memory_by_context"].values()
    assert short < long == manifest["models"][0]["memory"]
    prompt = manifest_of(compared.manifest.parent)["usage"]["prompt_format"]
    assert prompt.startswith("[gMASK]<sop>") and "{prompt}" in prompt


@pytest.mark.parametrize(
    ("options", "stem"),
    [
        ({"repository": "me/Coder-9B-GGUF"}, "Coder-9B"),
        ({"repository": "https://huggingface.co/me/Coder-GGUF/tree/main"}, "Coder"),
        ({"repository": "me/Coder-Q8_0-gguf"}, "Coder"),
        ({"repository": "me/Coder-GGUF", "model_name": "../My Coder"}, "My-Coder"),
    ],
)
def test_the_publisher_names_the_files(speaker, options, stem):
    planned = release(speaker.source, "out", outtype="q8_0", dry_run=True, **options)
    assert [path.name for path in planned.files] == [f"{stem}-F16.gguf", f"{stem}-Q8_0.gguf"]
    assert planned.upload_command.startswith("hf upload me/Coder-")


@pytest.mark.exhaustive
def test_a_release_that_has_the_sources_name_keeps_it(speaker, monkeypatch):
    options = {"outtype": "f16", "repository": "me/Coder-GGUF", **SHORT}
    with monkeypatch.context() as patch:
        patch.setattr("glmtool.release.releasing.with_file_names", lambda origin, *_: origin)
        first = release(speaker.source, "out", **options)
    assert release(speaker.source, "out", dry_run=True, **options).files == first.files
    forced = release(speaker.source, "out", dry_run=True, force=True, **options)
    assert forced.files != first.files == tuple(Path("out").glob("*.gguf"))


@pytest.mark.exhaustive
def test_a_dry_run_gives_the_sizes_and_a_time_that_grows_with_the_work(compared, glmtool):
    source = compared.manifest.parent.with_name("checkpoint-500")
    options = {"repository": "me/Coder-GGUF", "dry_run": True}
    one, two = (release(source, "out", outtype=each, **options) for each in ("q8_0", "q8_0,q5_1"))
    assert [row.size for row in one.models] == [row.size for row in compared.models[:2]]
    assert 0 < one.estimated_seconds < two.estimated_seconds
    done = glmtool("release", source, "out", "--outtype", "q5_1", "--dry-run")
    assert re.search(r"minute.*--best.*\nQ5_1 +[\d.]+ kB", done.stderr, re.DOTALL)
    assert all(line.endswith(".gguf") for line in done.stdout.splitlines())
    assert not Path("out").exists()


def test_nothing_warns_of_a_context_that_the_user_did_not_choose(speaker, caplog):
    assert verify(speaker.path, behaviour=False).passed and "trained on" not in caplog.text


def test_a_rival_that_cannot_be_compared_is_refused_first(speaker, no_converting):
    tokens = [*judges.metadata(speaker.path)["tokenizer.ggml.tokens"]]
    edit(speaker.path, "other.gguf", values={"tokenizer.ggml.tokens": tokens[::-1]}, force=True)
    for name, error in (("absent.gguf", NotFoundError), ("other.gguf", MismatchError)):
        with pytest.raises(error):
            release(speaker.source, "out", against=[name], **SHORT)
    sums = imatrix(speaker.path, "sums.gguf", chunks=1, context=64).path
    with pytest.raises(MismatchError, match="is an importance matrix"):
        release(speaker.source, "out", against=[sums], **SHORT)
    assert not Path("out").exists()


@pytest.mark.exhaustive
def test_a_rival_on_the_hub_is_linked(hub, speaker):
    convert(speaker.source, "theirs/Model-UD-Q4_0.gguf", outtype="q4_0")
    hub.repositories["them/model-GGUF"] = {"main": Path("theirs").absolute()}
    release(speaker.source, "out", outtype="q8_0", against="them/model-GGUF", **SHORT)
    links = rendered(Path("out/README.md").read_text()).iter("a")
    assert {a.get("href") for a in links if a.text == "them UD-Q4_0"} == {
        "https://huggingface.co/them/model-GGUF"
    }


def test_the_default_imatrix_is_made_once_and_a_plain_file_stays_plain(speaker):
    def calibrated():
        return {model["name"]: model["imatrix"] for model in manifest_of("out")["models"]}

    release(speaker.source, "out", outtype="q5_0", use_imatrix=False, **SHORT)
    release(speaker.source, "out", outtype="q5_0,q5_1", **QUICK)
    name = "imatrix-default.gguf"
    assert calibrated() == {"F16": None, "Q5_0": None, "Q5_1": name}
    before = contents("out")
    with pytest.raises(ChangedError):  # before the search, and not after it
        release(speaker.source, "out", outtype="q5_1", best=True, dry_run=True, **SHORT)
    with pytest.raises(OptionError):
        release(speaker.source, "out", best=True, use_imatrix=False)
    assert contents("out") == before
    with pytest.raises(LeftOutError) as caught:
        release(speaker.source, "out", outtype="q4_1", max_kl_for={"q5_0": -1}, **QUICK)
    assert calibrated() == {"F16": None, "Q4_1": name, "Q5_1": name}
    assert contents("out")[name] == before[name]
    assert [row.name for row in caught.value.release.models if row.standing == "left out"] == [
        "Q5_0"
    ]
    (left_out,) = manifest_of("out")["left_out"]
    assert [step["name"] for step in left_out["steps"] if step["verdict"] == "failed"] == [
        "baseline"
    ]


@pytest.mark.exhaustive
def test_the_card_says_that_a_model_is_pruned_and_on_what(family):
    Path("my-notes.txt").write_text(TEXT)
    options = QUICK | {"prune_experts": 2, "outtype": "q8_0", "overrule": "stopping"}
    options |= {"calibrate": "my-notes.txt", "calibration_chunks": 2}
    for _ in range(2):
        made = release(family("4.5").source, "out", repository="me/Small-GGUF", **options)
    text, manifest = Path("out/README.md").read_text(), manifest_of("out")
    assert "pruned" in text and "my-notes.txt" in "".join(rendered(text).findall("p")[1].itertext())
    keys = judges.metadata(made.files[0])
    assert manifest["pruning"]["experts"] == keys["glm4moe.expert_count"]
    assert made.files[0].name.startswith("Small-") and check_folder("out")[0].findings == ()


@pytest.mark.exhaustive
def test_a_best_release_is_compared_with_stock_and_keeps_its_search(speaker):
    options = QUICK | {"outtype": "q5_1", "best": True, "calibration_chunks": 2, "threads": 1}
    release(speaker.source, "out", **options)
    first = manifest_of("out")
    assert first["models"][1]["gptq"] and first["models"][1]["search"]["stock_type"] == "Q5_1"
    assert [(each["label"], each["uses_imatrix"]) for each in first["rivals"]] == [
        ("stock Q5_1", True)
    ]
    release(speaker.source, "out", outtype="q8_0", **SHORT)
    later = manifest_of("out")
    assert first["models"][1] in later["models"] and later["rivals"] == first["rivals"]
