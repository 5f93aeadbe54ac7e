"""What leaves the machine, and what an upload does to the repository."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from glmtool.release import gate, release
from glmtool.report import ChangedError, ExistsError, GlmtoolError, OptionError
from tests.conftest import GLMTOOL
from tests.support.upload_hub import READER, SCOPED, TOKEN

from .conftest import REPOSITORY, SHORT, shown


def test_only_the_releases_own_files_go_also_by_the_printed_command(hub, speaker):
    source = shutil.copy(speaker.path, "-m[ab]*?.gguf")
    Path("out/notes").mkdir(parents=True)
    mine = ["chats.txt", "notes/.env", "notes/README.md", "LICENSE", "-maxy-Q8_0.gguf"]
    for name in mine:
        Path("out", name).write_text("Private")
    repository = "me/GGUF"  # it names no model, so the files have the source's name
    options = {"outtype": "q8_0", "repository": repository, **SHORT}
    made = release(Path(source), "out", upload=True, private=True, **options)
    ours = {name: data for name, data in shown("out").items() if data != b"Private"}
    assert len(shown("out")) == len(ours) + len(mine) and "-m[ab]*?-Q8_0.gguf" in ours
    target = hub.targets.pop(repository)
    assert (target.files, target.private) == (ours, True)
    program, *arguments = shlex.split(made.upload_command)
    subprocess.run([GLMTOOL.with_name(program), *arguments], check=True, capture_output=True)
    assert hub.targets[repository].files == ours


def test_private_is_refused_for_a_public_repository(hub, again):
    hub.publish(REPOSITORY, {})
    with pytest.raises(OptionError):
        again(upload=True, private=True)
    assert not Path("out").exists()


def test_a_repository_that_appears_meanwhile_is_looked_at_again(hub, out, again, monkeypatch):
    admit = gate.Gate.admit
    monkeypatch.setattr(gate.Gate, "admit", lambda *a: (hub.publish(REPOSITORY, {}), admit(*a))[1])
    with pytest.raises(OptionError):
        again(upload=True, private=True)
    assert not hub.blobs


@pytest.mark.parametrize(
    ("token", "repository", "code"),
    [
        (READER, "me/new", "hub"),
        (READER, "me/old", "hub"),
        (TOKEN, "mee/new", "hub"),
        (TOKEN, "you/old", "hub"),
        (TOKEN, "club/new", "hub"),
        (SCOPED, "me/new", "hub"),
        (SCOPED, "team/new", None),
        (TOKEN, "team/new", None),
        (TOKEN, "me/new", None),
    ],
)
def test_the_right_to_write_is_checked_first(hub, again, monkeypatch, token, repository, code):
    monkeypatch.setenv("HF_TOKEN", token)
    hub.publish("me/old", {})
    hub.publish("you/old", {})
    try:
        again(repository=repository, upload=True, dry_run=code is None)
    except GlmtoolError as error:
        assert error.code == code
    else:
        assert code is None
    assert not Path("out").exists() and list(hub.targets) == ["me/old", "you/old"]


def test_the_last_releases_files_go_in_the_same_commit(hub, finished, speaker):
    theirs = {"notes.md": b"Mine", "images/logo.png": b"Mine"}
    target = hub.publish(REPOSITORY, shown(finished[0]) | theirs)
    same_name = shutil.copy(speaker.path, "model.gguf")
    release(same_name, "new", outtype="q6_k", repository=REPOSITORY, upload=True, **SHORT)
    assert (target.files, target.commits) == (shown("new") | theirs, 1)


@pytest.mark.parametrize(
    ("name", "force"),
    [
        ("old-Q2_K.gguf", False),
        ("Q2_K/old.gguf", True),
        ("*Q5_1.gguf", False),
        ("README.md", False),
        ("manifest.json", False),
    ],
)
def test_a_file_on_the_hub_that_is_not_ours_is_refused_first(hub, finished, again, name, force):
    name = next((path.name for path in finished[0].glob(name)), name)
    earlier = {} if name == "manifest.json" else shown(finished[0])
    hub.publish(REPOSITORY, earlier | {name: b"Mine"})
    with pytest.raises(ExistsError, match=name):
        again(upload=True, force=force)
    assert not Path("out").exists()


def test_a_card_that_was_edited_on_the_hub_is_kept_by_copying_it_or_replaced_by_force(
    hub, out, again
):
    target = hub.publish(REPOSITORY, shown(out) | {"README.md": b"Edited there"})
    card = shown(out)["README.md"]
    (out / "README.md").write_text("Edited there")
    again(upload=True)
    assert target.files["README.md"] == b"Edited there"
    target.files["README.md"] = b"Edited again"
    again(upload=True, force=True)
    assert target.files["README.md"] == card


def test_no_file_holds_a_path_of_this_machine(finished, speaker, tmp_path):
    (secret := tmp_path / "secret-folder").mkdir()
    matrix = shutil.copy(finished[0] / "imatrix.gguf", secret)
    (recipe := secret / "recipe.toml").write_text(f"imatrix = '{matrix}'\n[outputs.Q6_K]\n")
    (text := secret / "text.txt").write_text("Other words than the imatrix saw. " * 9)
    source = shutil.copytree(speaker.source, secret / "model")
    (source / "README.md").write_text(f"---\nbase_model: {secret}/base\n---\n")
    made = release(source, secret / "out", recipe=recipe, text=text, **SHORT)
    assert not [name for name, data in shown(secret / "out").items() if b"secret-folder" in data]
    stored = json.loads(made.manifest.read_text())["options"]["recipe"]
    assert stored == 'imatrix = "imatrix.gguf"\n[outputs.Q6_K]\n'


def test_another_models_release_is_not_replaced(hub, out, again, speaker):
    again(upload=True)
    before = dict(hub.targets[REPOSITORY].files)
    with pytest.raises(ExistsError):
        again(source=shutil.copytree(speaker.source, "other"), folder="other-out", upload=True)
    assert hub.targets[REPOSITORY].files == before and not Path("other-out").exists()


def test_an_edited_card_that_links_to_a_deleted_file_is_not_uploaded(hub, out, again):
    (card := out / "README.md").write_text(card.read_text() + "My own words")
    next(out.glob("*Q5_1.gguf")).unlink()
    options = {"outtype": "q8_0", "calibrate": None}
    again(**options)
    with pytest.raises(ChangedError, match=r"README.md names .*Q5_1.gguf"):
        again(upload=True, **options)
    assert not hub.blobs
