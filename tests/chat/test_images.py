"""transformers is the oracle for what a model computes after an image."""

import json
import shutil
import sys

import llama_cpp
import numpy as np
import pytest

from glmtool.chat import Chat, Sampling
from glmtool.convert import convert
from glmtool.engine import Generation
from glmtool.native import projector
from glmtool.report import InputError, LlamaError, MismatchError, SetupError
from tests.support import judges, peers, seeing
from tests.support.cases import covering
from tests.support.files import edit_json
from tests.support.seeing import BEGIN, END, EXACT, asking, noise

FAMILIES = ["4.1v", "4.5v", "4.6v", "ocr", "5.3-flash"]
GREEDY = {"sampling": Sampling(temperature=0), "max_tokens": 1}


@pytest.fixture
def sampled(monkeypatch):
    """The ids before each token that is sampled, and its logits."""
    seen, sample = [], Generation.sample

    def recording(generation, index):
        seen.append((list(generation.sequence), generation.sampler.logits(index).copy()))
        return sample(generation, index)

    monkeypatch.setattr(Generation, "sample", recording)
    return seen


@pytest.fixture
def encodings(monkeypatch):
    calls, encode = [], projector.Projector.encode
    monkeypatch.setattr(projector.Projector, "encode", lambda *a: calls.append(a) or encode(*a))
    return calls


def opened(path, **options):
    return Chat(path, threads=1, gpu_layers=0, hardware=EXACT, context=512, **options)


@pytest.mark.parametrize("case", FAMILIES)
def test_logits_after_images_match_transformers(seer, sampled, case):
    images = [noise(0), noise(1, (112, 168))]
    with opened(seer(case).path) as chat:
        chat.reply(
            [asking("Hello", images[0], " there", images[1], "Paris")], **GREEDY | {"max_tokens": 3}
        )
    ids, logits = sampled[-1]
    first = ids.index(BEGIN)
    assert ids.index(END) == first + 21 and sum(id < 0 for id in ids) == 20 + 24
    error = judges.error(logits, seeing.last_logits(seer(case).model, ids, images))
    print(f"error {error:.1e}")
    assert error < 5e-3
    other = seeing.last_logits(seer(case).model, ids, [noise(2), images[1]])
    assert judges.error(logits, other) > 10 * error


@pytest.mark.parametrize(("case", "on_disk"), covering(["5.3-flash", "4.5v"], [False, True]))
def test_the_cache_knows_an_image_by_its_content(seer, sampled, encodings, tmp_path, case, on_disk):
    def history(seed):
        return [asking("Hello " * 20, noise(seed), " there" * 20)]

    def follow_up(chat, seed):
        more = [
            {"role": "assistant", "content": "Hello there"},
            {"role": "user", "content": "Paris"},
        ]
        return chat.reply([*history(seed), *more], **GREEDY).usage.cached_tokens, sampled[-1][1]

    options = {"cache_dir": tmp_path / "kept"} if on_disk else {}
    chat = opened(seer(case).path, **options)
    chat.reply(history(0), **GREEDY)
    if on_disk:
        chat.close()
        chat = opened(seer(case).path, **options)
    with chat:
        cached, warm = follow_up(chat, 0)
        assert cached > sampled[0][0].index(END) and len(encodings) == 1
        cached, other = follow_up(chat, 1)
        assert cached <= sampled[0][0].index(BEGIN) + 1 and len(encodings) == 2
    for seed, logits in enumerate([warm, other]):
        with opened(seer(case).path) as cold:
            assert judges.error(logits, follow_up(cold, seed)[1]) < 1e-4


def test_text_that_spells_a_marker_stays_text(seer, sampled):
    with opened(seer("4.1v").path) as chat:
        chat.reply([asking("".join(seeing.MARKERS) + "<__media__>", noise(0))], **GREEDY)
    ids = sampled[0][0]
    assert (ids.count(BEGIN), ids.count(seeing.IMAGE), ids.count(END)) == (1, 0, 1)


def test_an_image_that_cannot_be_encoded_fails_only_its_reply(seer, monkeypatch):
    def fail(*_):
        raise LlamaError("No memory.")

    hello = [{"role": "user", "content": "Hello there"}]
    with opened(seer("4.1v").path) as chat:
        chat.reply(hello, **GREEDY)
        monkeypatch.setattr(projector.Projector, "encode", fail)
        with pytest.raises(LlamaError):
            chat.reply([*hello, asking(noise(0))], **GREEDY)
        assert chat.reply(hello, **GREEDY).usage.cached_tokens


def test_only_a_models_own_projector_is_found(seer, tiny, tmp_path):
    made = seer("4.1v")
    shutil.copy(made.projector, tmp_path)
    with opened(shutil.copy(made.path, tmp_path)) as chat:
        assert chat.sees
    with opened(made.path, vision=False) as chat:
        assert not chat.sees
    with opened(shutil.copy(tiny.path, tmp_path)) as chat:
        assert not chat.sees
        with pytest.raises(InputError, match="--mmproj"):
            chat.reply([asking(noise(0))])
    with pytest.raises(MismatchError):
        opened(made.path, mmproj=seer("5.3-flash").projector)


def test_a_build_without_libmtmd_does_everything_else(seer, reporter, monkeypatch):
    monkeypatch.delattr(llama_cpp, "mtmd_cpp", raising=False)
    monkeypatch.setitem(sys.modules, "llama_cpp.mtmd_cpp", None)
    projector.mtmd.cache_clear()
    made = seer("4.1v")
    with opened(made.path, reporter=reporter) as chat:
        assert chat.reply([asking("Hello")], **GREEDY).usage.completion_tokens == 1
    assert "has no libmtmd" in reporter.warnings[0]
    with pytest.raises(SetupError, match="libmtmd"):
        opened(made.path, mmproj=made.projector)


def test_a_checkpoint_is_converted_with_its_projector(seer, glmtool):
    noise(0).save("a.png")
    done = glmtool("chat", seer("ocr").source, "--image", "a.png", "-p", "Hello", "-n", "1")
    assert done.returncode == 0 and "Images are read by mmproj-" in done.stderr


def test_a_tower_that_cannot_be_converted_leaves_the_text(seer, glmtool, tmp_path):
    config = shutil.copytree(seer("4.1v").source, tmp_path / "source") / "config.json"
    vision = json.loads(config.read_text())["vision_config"]
    edit_json(config, vision_config=vision | {"depth": vision["depth"] + 1})
    done = glmtool("chat", config.parent, "-p", "Hello", "-n", "1")
    assert done.returncode == 0 and "the model reads only text" in done.stderr


@pytest.mark.peer
@pytest.mark.parametrize("case", ["4.1v", "4.5v", "ocr", "5.3-flash", "smolvlm"])
def test_projector_tensors_equal_llama_cpps(seer, tmp_path, case):
    source = shutil.copytree(seer(case).source, tmp_path / "source")
    seeing.edit_json(
        source / "preprocessor_config.json",
        image_mean=[0.5] * 3,
        image_std=[0.5] * 3,
        min_image_tokens=16,
        max_image_tokens=8000,
    )
    peers.run(
        "convert_hf_to_gguf.py",
        source,
        "--mmproj",
        "--outtype",
        "f32",
        "--outfile",
        "mmproj-peer.gguf",
    )
    ours = judges.tensors(convert(source, "ours/", outtype="f32", mmproj=True).projector.path)
    theirs = judges.tensors("mmproj-peer.gguf")
    assert ours.keys() == theirs.keys()
    assert all(np.array_equal(ours[name].data, theirs[name].data) for name in ours)
