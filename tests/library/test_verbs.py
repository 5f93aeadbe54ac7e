"""Every verb takes a name on the Hub, and does with it what it does with the same files here."""

import re
import threading
from pathlib import Path

import httpx2
import pytest

from glmtool.chat import Chat
from glmtool.convert import merge, quantize, split
from glmtool.release import check, diff, edit, imatrix, inspect, repair, verify
from glmtool.report import OptionError
from glmtool.server import serve
from tests.support import others
from tests.support.cases import only_first

from .conftest import QUANTS, SHARDS

WRITERS = {
    "quantize": lambda name, out: quantize(name, out, outtype="q4_0", allow_requantize=True),
    "split": lambda name, out: split(name, out, split_max_tensors=8),
    "merge": merge,
    "repair": repair,
    "edit": lambda name, out: edit(name, out, values={"general.name": "New"}),
    "imatrix": lambda name, out: imatrix(name, f"{out}m.gguf", text="text.txt", context=32),
}


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.gguf")}


@pytest.mark.parametrize("verb", WRITERS)
def test_a_verb_writes_the_same_files(hub, quants, verb):
    Path("text.txt").write_text("Hello there. " * 30)
    WRITERS[verb](QUANTS, "remote/")
    WRITERS[verb](quants / SHARDS[0], "local/")
    assert contents("remote") == contents("local") != {}


def test_the_verbs_that_need_only_a_header_download_nothing(hub, quants):
    local = quants / SHARDS[0]
    assert inspect(QUANTS).tensors == inspect(local).tensors
    assert check(QUANTS).findings == check(local).findings
    assert not diff(QUANTS, local).differences
    assert repair(QUANTS, dry_run=True).changes == repair(local, dry_run=True).changes
    assert edit(QUANTS, values={"general.name": "New"}, dry_run=True).changes
    assert not hub.downloads


@pytest.mark.parametrize("verb", [repair, edit])
def test_a_file_on_the_hub_is_not_changed_in_place(hub, verb):
    options = {"values": {"general.name": "New"}} if verb is edit else {}
    with pytest.raises(OptionError, match=" -o"):
        verb(QUANTS, in_place=True, **options)
    assert not hub.downloads


def test_verify_takes_a_model_and_a_baseline(hub):
    result = verify(f"hf://{QUANTS}", baseline=f"hf://models/{QUANTS}", context=32, chunks=1)
    assert result.quality.kl_divergence == pytest.approx(0, abs=1e-3)


def test_chat_takes_a_repository_with_no_type(hub, script, glmtool, tmp_path):
    (folder := tmp_path / "one").mkdir()
    script({("<|assistant|>",): ("Hello", "<|user|>")}).rename(folder / "odd.gguf")
    hub.repositories["someone/one"] = {"main": folder}
    assert glmtool("chat", "hf.co/someone/one", "-p", "Hi").stdout == "Hello\n"
    with Chat("someone/one") as chat:
        assert chat.reply([{"role": "user", "content": "Hi"}]).content == "Hello"


def test_serve_takes_a_name_as_text(hub):
    stop, names = threading.Event(), []

    def ask(url):
        def run():
            try:
                names.append(httpx2.get(f"{url}/v1/models").json()["data"][0]["id"])
            finally:
                stop.set()

        threading.Thread(target=run).start()

    serve(f"hf://{QUANTS}", port=0, on_ready=ask, stop=stop)
    assert names == [Path(SHARDS[0]).stem]


def test_the_command_line_passes_a_link_on_as_text(hub, glmtool):
    link = f"https://huggingface.co/{QUANTS}/resolve/main/{SHARDS[1]}?download=true"
    assert glmtool("merge", link).stdout == "tiny-Q8_0.gguf\n"
    run = glmtool("verify", "tiny-Q8_0.gguf", "--baseline", link, "-c", 32, "--chunks", 1)
    assert re.search("passed +baseline", run.stdout)


@pytest.mark.parametrize("verb", only_first(1, ["chat -p Hi", "pull", "verify"]))
def test_ik_llamas_types_are_refused_before_a_download(hub, tiny, tmp_path, glmtool, verb):
    def retyped(found):
        return found | {"output.weight": (found["output.weight"], 146)}

    (folder := tmp_path / "ik").mkdir()
    others.rebuilt(tiny.path, folder / "tiny-IQ4_KSS.gguf", tensors=retyped, split_max_tensors=10)
    hub.repositories["someone/ik-GGUF"] = {"main": folder}
    run = glmtool(*verb.split(), "someone/ik-GGUF:IQ4_KSS")
    assert run.returncode == 2 and "ik_llama.cpp" in run.stderr and not hub.downloads
