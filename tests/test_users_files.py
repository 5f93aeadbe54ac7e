"""Every verb that writes, twice, among a user's own files and links under each name it uses."""

import os
import re
import shutil
from pathlib import Path

import pytest
from huggingface_hub import constants

from glmtool.cli.main import build_app
from glmtool.convert import convert, merge, quantize, split
from glmtool.measure.sample_text import TEXT
from glmtool.release import edit, imatrix, release, repair, verify
from glmtool.report import GlmtoolError
from tests.support.hub import as_the_hub
from tests.support.upload_hub import TOKEN, UploadHub

MINE = b"The user's own bytes"
SHORT = {"context": 64, "chunks": 2}
OUT = Path("out")
OF_ONE_RUN = re.compile(r"\.glmtool-[0-9a-f]{12}\.|-\d+\.partial$")  # a random part, or our pid
READ_ONLY = {"check", "diff", "doctor", "ps", "stop", "fit", "inspect", "list", "history", "worker"}


@pytest.fixture
def verbs(speaker, glmtool, monkeypatch, tmp_path):
    def command(*arguments):
        if (done := glmtool(*arguments)).returncode:
            raise GlmtoolError(done.stderr)

    def pull_and_rm():
        command("pull", "model:q8_0")
        command("rm", "-y", "model:q8_0")

    model, source = speaker.path, shutil.copytree(speaker.source, "model")
    Path(source, "LICENSE").write_text("The model's terms")
    Path("text.txt").write_text(TEXT)
    shard, *_ = split(model, "shards/", split_max_tensors=8)
    calibrated = {"calibrate": "text.txt", "calibration_chunks": 2}
    searched = {**calibrated, "target_bpw": 7, "gptq": True, "work_dir": OUT}
    published = {**SHORT, **calibrated, "repository": "me/model", "upload": True}
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setenv("GLMTOOL_CACHE", str(OUT.absolute()))
    monkeypatch.setenv("XDG_STATE_HOME", str(OUT.absolute()))
    with as_the_hub(monkeypatch, tmp_path / "hf", UploadHub) as hub:
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        yield (
            hub,
            {
                "convert": lambda: convert(source, "out/", modelfile=True, resume=True),
                "quantize": lambda: quantize(model, "out/", save_recipe="out/mix.toml", **searched),
                "split": lambda: split(model, "out/", split_max_tensors=8),
                "merge": lambda: merge(shard, "out/"),
                "repair": lambda: repair(model, "out/"),
                "edit": lambda: edit(shard, "out/", values={"general.name": "New"}),
                "imatrix": lambda: imatrix(model, "out/i.gguf", text="text.txt", **SHORT),
                "verify": lambda: verify(model, save_logits="out/m.logits", **SHORT),
                "release": lambda: release(source, OUT, outtype="q5_1", **published),
                "chat": lambda: command(
                    "chat", source, "-p", "Hi " * 40, "--save", "out/chat.json", "--cache-dir", OUT
                ),
                "pull": pull_and_rm,
            },
        )


VERBS = "convert quantize split merge repair edit imatrix verify release chat pull"


def test_no_verb_is_left_out():
    names = {each.name or each.callback.__name__ for each in build_app().registered_commands}
    assert names - READ_ONLY == {*VERBS.split(), "rm", "serve", "launch"}  # they store as chat


def names_used(run, monkeypatch):
    """Every name that a run gives a file, if only for a while, and those that older ones did."""
    named, replace = set(), os.replace
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", lambda a, b: (named.add(Path(b)), replace(a, b))[1])
        run()
    named = {path.absolute() for path in (*named, *filter(Path.is_file, OUT.rglob("*")))}
    named = {path.relative_to(Path.cwd()) for path in named if OUT.absolute() in path.parents}
    named = {path for path in named if not OF_ONE_RUN.search(path.name)}
    older = {p.with_name(name) for p in named for name in (f"{p.name}.partial", f".{p.name}")}
    shutil.rmtree(OUT)
    return named | older | {OUT / ".baseline.logits", OUT / "notes" / ".env"}


@pytest.mark.parametrize("as_links", [False, True])
@pytest.mark.parametrize("verb", VERBS.split())
def test_nothing_of_the_users_is_changed_removed_or_uploaded(verbs, verb, as_links, monkeypatch):
    hub, run = verbs[0], verbs[1][verb]
    seeded = names_used(run, monkeypatch)
    hub.targets.clear()
    (elsewhere := Path("elsewhere").absolute()).write_bytes(MINE)
    for path in seeded:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(elsewhere) if as_links else path.write_bytes(MINE)

    def attempt():
        try:
            run()
        except GlmtoolError as error:
            return str(error)
        finally:
            assert not [p for p in seeded if (p.read_bytes(), p.is_symlink()) != (MINE, as_links)]
            assert elsewhere.read_bytes() == MINE

    # The user moves each file that a refusal names, so that every later step is reached too.
    while refusal := attempt():
        in_the_way = [path for path in seeded if f"{path}" in refusal or f"{path.name} " in refusal]
        assert in_the_way, refusal
        seeded.remove(path := max(in_the_way, key=lambda path: len(str(path))))
        path.unlink()
    attempt()
    assert seeded and bool(hub.targets) == (verb == "release")
    assert all(MINE not in target.files.values() for target in hub.targets.values())
