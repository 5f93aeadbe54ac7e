import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from glmtool.audit.verification import verifier
from glmtool.cli.main import build_app
from glmtool.convert import quantize
from glmtool.measure.logits import read_logits
from glmtool.measure.sample_text import TEXT
from glmtool.release import FaultError, compare, imatrix, release, verify
from glmtool.report import DamagedError, MismatchError, OptionError, UnsupportedError
from tests.support import published, scripted, tiny_vocab

QUICK = {"context": 32, "behaviour": False}


@pytest.fixture(scope="module")
def quants(speaker, tmp_path_factory):
    made = quantize(speaker.path, tmp_path_factory.mktemp("quants"), outtype="q8_0,q5_1")
    return [file.path for file in made.files]


def test_more_text_is_run_only_if_needed_and_then_for_every_file(speaker, quants, monkeypatch):
    monkeypatch.setattr(verifier, "_WANTED_ERROR", 0.001)
    assert verify(speaker.path, baseline=speaker.path, **QUICK).quality.chunks == 16
    same, coarse = compare([speaker.path, quants[1]], baseline=speaker.path, **QUICK).files
    count = coarse.quality.chunks
    assert same.quality.chunks == count > 16
    at_once = verify(quants[1], baseline=speaker.path, chunks=count, **QUICK).quality
    assert coarse.quality == at_once
    assert [domain.name for domain in at_once.domains] == ["prose", "code", "Chinese", "tools"]


def test_several_files_give_one_table_or_one_document(speaker, quants, tmp_path):
    (tmp_path / "theirs").mkdir()
    twin = shutil.copy(quants[1], "theirs")
    Path("cut.gguf").write_bytes(quants[0].read_bytes()[:-99])
    files = [str(each) for each in (quants[1], twin, "cut.gguf", quants[0])]
    command = ["verify", *files, "--baseline", str(speaker.path), "-c", "32", "--chunks", "8"]
    text, as_json = (
        CliRunner().invoke(build_app(["verify"]), [*command, "--no-behaviour", *more])
        for more in ([], ["--json"])
    )
    document = json.loads(as_json.stdout)
    assert (text.exit_code, as_json.exit_code, document["passed"]) == (1, 1, False)
    assert [line.split()[0] for line in text.stdout.splitlines()[:5]] == ["File", *files]
    assert [each["passed"] for each in document["files"]] == [True, True, False, True]
    noise = {
        (each["better"], each["worse"]): each["within_noise"] for each in document["differences"]
    }
    assert noise.keys() == {(files[3], files[0]), (files[3], twin), (files[0], twin)}
    assert noise[files[0], twin] and "within the noise" in text.stdout


def test_saved_logits_with_notes_without_them_and_damaged(speaker, quants, tmp_path):
    verify(speaker.path, save_logits="kept", chunks=4, **QUICK)
    data, end = Path("kept").read_bytes(), read_logits(Path("kept")).offset(4)
    Path("plain").write_bytes(data[:end])  # as llama-perplexity and earlier versions write it
    noted, plain = (verify(quants[1], baseline=name, **QUICK).quality for name in ("kept", "plain"))
    assert (len(noted.domains), len(plain.domains)) == (4, 1)
    assert noted.kl_divergence == plain.kl_divergence
    zeroed = data[: end // 2] + bytes(4096) + data[end // 2 + 4096 :]
    for changed, error in [
        (data[: end + 9], DamagedError),
        (data + b"x", DamagedError),
        (zeroed, DamagedError),
        (zeroed[:end], DamagedError),
        (data.replace(b'"domains"', b"\"domains'"), DamagedError),
        (data.replace(b'"version":1', b'"version":2'), UnsupportedError),
    ]:
        Path("changed").write_bytes(changed)
        with pytest.raises(error):
            verify(quants[1], baseline="changed")
    respelled = {"tokenizer.ggml.tokens": published.at(tiny_vocab.IDS["<sop>"], "<other>")}
    with pytest.raises(MismatchError):
        verify(published.copy(quants[1], tmp_path / "other.gguf", respelled), baseline="kept")


def test_the_calibration_text_is_refused(speaker, tmp_path):
    for name in ("a.txt", "renamed.txt"):
        Path(name).write_text(TEXT)
    matrix = imatrix(speaker.path, "i.gguf", text="a.txt", context=256, chunks=4).path
    ours = quantize(speaker.path, "ours.gguf", outtype="q5_1", imatrix=matrix).files[0].path
    by_name = {"quantize.imatrix.dataset": "/data/a.txt"}
    theirs = published.copy(speaker.path, tmp_path / "theirs.gguf", by_name)
    options = {"context": 256, "chunks": 2}
    for run in [
        lambda: verify(ours, baseline=speaker.path, text="renamed.txt", **options),
        lambda: verify(ours, text="renamed.txt", **options),
        lambda: verify(theirs, baseline=speaker.path, text="a.txt", **options),
        lambda: release(speaker.path, "out", calibrate="a.txt", text="renamed.txt", **options),
        lambda: release(speaker.path, "out", imatrix=matrix, text="renamed.txt", **options),
    ]:
        with pytest.raises(OptionError, match=r"(a|renamed)\.txt"):
            run()
    assert not Path("out").exists()


def test_a_ruined_type_is_left_out_unless_it_is_overruled(tmp_path):
    def names(key):
        return [each["name"] for each in json.loads(Path("out/manifest.json").read_text())[key]]

    source = scripted.speaking(
        tmp_path / "source", "Yes, it is so."
    )  # too long to survive rounding
    options = {"outtype": "f32,q4_0", "use_imatrix": False, "context": 32, "chunks": 2}
    with pytest.raises(FaultError, match=r"Q4_0.*loops: 12 of 12"):
        release(source, "out", **options)
    assert (names("models"), names("left_out")) == (["F16", "F32"], ["Q4_0"])
    release(source, "out", overrule="q4_0:loops,q4_0:stopping,baseline", **options)
    assert (names("models"), names("left_out")) == (["F16", "F32", "Q4_0"], [])
