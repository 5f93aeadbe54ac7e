"""Base plus adapter, in unmodified llama.cpp, against PEFT's own merge."""

import json
import shutil

import pytest

from glmtool.chat import Chat, Sampling
from glmtool.convert import convert
from glmtool.release import edit
from glmtool.report import (
    MismatchError,
    UnsupportedError,
)
from tests.support import judges, reference
from tests.support.cases import sampled

pytestmark = pytest.mark.filterwarnings("ignore")
ENDS = ["embed_tokens", "lm_head"]
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
FFN = ["gate_proj", "up_proj", "down_proj"]
TEXT_FFN = r".*language_model.*mlp\.(shared_experts\.)?(gate|up|down)_proj"


@pytest.fixture
def files(train, tmp_path):
    """Returns the trained model, and the GGUFs of its base and its adapter."""

    def make(case, **settings):
        trained = train(case, **settings)
        base = convert(tmp_path / "base", "base.gguf", outtype="f32").files[0].path
        (config := tmp_path / "config-only").mkdir()
        shutil.copy(tmp_path / "base" / "config.json", config)
        return trained, base, convert("adapter", base=config, as_adapter=True).files[0].path

    return make


@pytest.mark.parametrize(
    ("case", "settings"),
    sampled(
        [
            ("glm", {"target_modules": [*ATTENTION, "gate_up_proj", "down_proj", *ENDS]}),
            ("glm4", {"target_modules": "all-linear", "use_rslora": True}),
            ("4.1v", {"target_modules": ATTENTION}),
            ("4.5", {"target_modules": "all-linear"}),
            ("4.7-flash", {"target_modules": ["o_proj", "embed_tokens", *FFN]}),
            ("5", {"target_modules": ["o_proj", *FFN]}),
            ("5.3-flash", {"target_modules": TEXT_FFN}),
            ("llama", {"target_modules": "all-linear", "rank_pattern": {"v_proj": 2}}),
            ("qwen3", {"target_modules": "all-linear"}),
            ("olmo3", {"target_modules": "all-linear"}),
            ("granite", {"target_modules": "all-linear"}),
        ],
        lambda case, _: case not in ("5", "qwen3", "olmo3", "granite"),
    ),
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_base_and_adapter_give_the_merged_logits(files, case, settings):
    trained, base, adapter = files(case, **settings)
    ids = reference.tokens()
    merged = reference.logits(trained.merge_and_unload(), ids)
    assert judges.error(judges.logits(base, ids, lora_path=str(adapter)), merged) < 1e-4
    assert judges.error(judges.logits(base, ids), merged) > 0.01


@pytest.mark.parametrize(
    ("case", "settings", "named"),
    [
        (
            "4.7-flash",
            {"target_modules": ["q_a_proj", "kv_b_proj"]},
            "attn_q_a, attn_k_b, attn_v_b",
        ),
        ("5", {"target_modules": ["lm_head", "wk"]}, "output, indexer.attn_k"),
        ("llama", {"target_modules": ["lm_head"]}, "token_embd"),
        ("glm4", {"use_dora": True}, "down_proj"),
        ("glm4", {"modules_to_save": ["lm_head"]}, "lm_head"),
    ],
)
def test_what_llama_cpp_would_ignore_is_refused(files, case, settings, named):
    with pytest.raises(UnsupportedError, match=named):
        files(case, **settings)


def test_chat_applies_it_at_its_scale_and_keeps_its_cache_apart(files, tmp_path, glmtool):
    _, base, adapter = files("glm4", target_modules="all-linear")

    def reply(path=base, **options):
        with Chat(path, gpu_layers=0, threads=1, cache_dir=tmp_path / "kept", **options) as chat:
            question = [{"role": "user", "content": "Hello there" * 20}]
            found = chat.reply(question, sampling=Sampling(temperature=0), max_tokens=8)
        return found.content, found.usage.cached_tokens

    (plain, _), (adapted, cached) = reply(), reply(lora=[adapter])
    assert (adapted, cached) == reply(convert("adapter", "merged.gguf").files[0].path) != (plain, 0)
    assert reply(lora_scaled=[(adapter, 0)]) == (plain, 0) and reply(lora=[adapter])[1] > 0
    for flags in ([f"{adapter}:1"], [adapter, "1.0"]):
        asked = ["-p", "Hello there" * 20, "-n", 8, "--temp", 0, "--json"]
        assert (
            json.loads(glmtool("chat", base, "--lora-scaled", *flags, *asked).stdout)["message"][
                "content"
            ]
            == adapted
        )
    edit(adapter, "other.gguf", values={"general.architecture": "llama"})
    for wrong, named in ((base, base.name), ("other.gguf", "'llama'")):
        with pytest.raises(MismatchError, match=named):
            reply(lora=[wrong])
