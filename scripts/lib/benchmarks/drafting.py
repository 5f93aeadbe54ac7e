"""Drafts by the MTP layer, beside llama-server's, and by a small model."""

import argparse
import statistics
from contextlib import ExitStack
from pathlib import Path

import httpx2
import numpy as np

from glmtool.chat import Chat
from glmtool.convert import convert
from glmtool.system.resources import decode_threads
from tests.support import tiny_vocab
from tests.support.files import bfloat16, write_json, write_shards

from .loop import PROSE, QUOTING, in_turns, rate
from .measure import GLMTOOL, Target, peer_program, running

_WIDTH, _ROWS, _LAYERS, _EXPERTS, _EXPERT_WIDTH = 2048, 32768, 24, 16, 768
_RATES = {"high": 0.9, "low": 0.5, "useless": 0.0}
_CYCLE = 10_000  # tokens for each rate, after those of the tokenizer
_REPLY_TOKENS = 100


def mtp(options: argparse.Namespace, scratch: Path) -> list[Target]:
    """F16 is bound by memory. On few cores, a small type is bound by arithmetic instead."""
    files = convert(_checkpoint(scratch), scratch, outtype="f16,q4_k_m").files
    return [target for file in files for target in _beside_the_peer(options, file.path)]


def _beside_the_peer(options: argparse.Namespace, model: Path) -> list[Target]:
    label = model.stem.rpartition("-")[2]
    same = ["-m", model, "-c", "4096", "--parallel", "1", "-t", str(decode_threads())]
    peer = [peer_program(options.llama_cpp, "llama-server"), *same, "--spec-type", "draft-mtp"]
    peers = {f"llama-server, {n} ahead": [*peer, "--spec-draft-n-max", n] for n in "13"}
    ours = [GLMTOOL, "serve", *same]
    commands = {"auto": ours, "none": [*ours, "--spec-type", "none"], **peers}
    targets = []
    with ExitStack() as stack:
        urls = {name: stack.enter_context(running(each))[0] for name, each in commands.items()}
        for cycle, kind in enumerate(_RATES):
            names = ["auto", "none", *(peers if _RATES[kind] else ())]
            starts = (_first_of(cycle) + run * _REPLY_TOKENS for run in range(1 + options.runs))
            _, *rounds = ({name: _speed(urls[name], start) for name in names} for start in starts)
            speeds = {name: statistics.median(each[name] for each in rounds) for name in names}
            print(
                f"{label}, {kind}: "
                + "; ".join(f"{name} {speeds[name]:.1f} tokens/s" for name in names)
            )
            rival = max(names[2:] or ["none"], key=speeds.__getitem__)
            ratio = statistics.median(each["auto"] / each[rival] for each in rounds)
            least = 1 if _RATES[kind] else 0.97
            targets.append(
                Target(f"mtp: {label}, {kind}, against {rival}", ratio, "x", at_least=least)
            )
    return targets


def small_model(options: argparse.Namespace, scratch: Path) -> list[Target]:
    small, large = (
        convert(f"HuggingFaceTB/SmolLM2-{size}-Instruct", scratch, outtype="q8_0").files[0].path
        for size in ("135M", "1.7B")
    )
    with (
        Chat(large, context=1024, spec_type="none") as plain,
        Chat(large, context=1024, spec_type="draft", draft_model=small) as drafting,
    ):
        for what, prompts in (("code", QUOTING), ("prose", PROSE)):
            pairs = [in_turns((plain, drafting), prompt) for prompt in prompts]
            without, drafted = map(rate, zip(*pairs, strict=True))
            usages = [second.reply.usage for _, second in pairs]
            share = sum(u.drafted_tokens for u in usages) / sum(u.completion_tokens for u in usages)
            print(
                f"{what}: {drafted:.1f} tokens/s against {without:.1f}, "
                f"{drafted / without:.2f}x, {share:.0%} drafted"
            )
    return []


def _first_of(cycle: int) -> int:
    return 1000 + cycle * _CYCLE


def _speed(url: str, start: int) -> float:
    """By the client's clock, since the two servers count a reply's first token differently."""
    body = {"prompt": [start], "max_tokens": _REPLY_TOKENS, "temperature": 0}
    response = httpx2.post(f"{url}/v1/completions", json=body, timeout=600).raise_for_status()
    assert response.json()["usage"]["completion_tokens"] == _REPLY_TOKENS
    return _REPLY_TOKENS / response.elapsed.total_seconds()


def _checkpoint(folder: Path) -> Path:
    """A GLM-4.5 that counts: each token is followed by the next id, whatever its layers add.

    The MTP layer has an embedding of its own, which is wrong for a share of each cycle's tokens.
    """
    config = {
        "architectures": ["Glm4MoeForCausalLM"],
        "model_type": "glm4_moe",
        "vocab_size": _ROWS,
        "hidden_size": _WIDTH,
        "intermediate_size": _EXPERT_WIDTH,
        "moe_intermediate_size": _EXPERT_WIDTH,
        "num_hidden_layers": _LAYERS,
        "num_nextn_predict_layers": 1,
        "first_k_dense_replace": 0,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "head_dim": 128,
        "n_routed_experts": _EXPERTS,
        "n_shared_experts": 1,
        "num_experts_per_tok": 4,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0,
    }
    write_json(folder / "config.json", config)
    random = np.random.default_rng(0)
    pool = bfloat16(random.normal(0, 0.004, 1_000_003))
    embedding = bfloat16(random.standard_normal((_ROWS, _WIDTH), np.float32))
    drafters = embedding.copy()
    for cycle, right in enumerate(_RATES.values()):
        wrong = _first_of(cycle) + np.flatnonzero(random.random(_CYCLE) >= right)
        drafters[wrong] = embedding[wrong - 7]
    own = f"model.layers.{_LAYERS}"
    fixed = {
        "model.embed_tokens.weight": embedding,
        "lm_head.weight": np.roll(embedding, 1, axis=0),
        f"{own}.embed_tokens.weight": drafters,
        f"{own}.eh_proj.weight": bfloat16(np.eye(_WIDTH, 2 * _WIDTH)),
    }
    shapes = {f"model.layers.{n}.{k}": s for n in range(_LAYERS + 1) for k, s in _layer().items()}
    norms = ("model.norm", f"{own}.enorm", f"{own}.hnorm", f"{own}.shared_head.norm")
    shapes |= {f"{name}.weight": (_WIDTH,) for name in norms}

    def tensor(name: str) -> np.ndarray:
        if name in fixed:
            return fixed[name]
        values = bfloat16(1) if "norm" in name else np.roll(pool, random.integers(pool.size))
        return np.resize(values * ("bias" not in name), shapes[name])

    names = enumerate([*fixed, *shapes])
    write_shards(folder, {name: f"{n // 60}.safetensors" for n, name in names}, tensor)
    return tiny_vocab.write(folder)


def _layer() -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {
        "input_layernorm.weight": (_WIDTH,),
        "post_attention_layernorm.weight": (_WIDTH,),
        "mlp.gate.weight": (_EXPERTS, _WIDTH),
        "mlp.gate.e_score_correction_bias": (_EXPERTS,),
    }
    for letter, rows in (("q", _WIDTH), ("k", 512), ("v", 512), ("o", _WIDTH)):
        shapes[f"self_attn.{letter}_proj.weight"] = (rows, _WIDTH)
    for expert in ("shared_experts", *(f"experts.{n}" for n in range(_EXPERTS))):
        shapes[f"mlp.{expert}.down_proj.weight"] = (_WIDTH, _EXPERT_WIDTH)
        shapes |= {f"mlp.{expert}.{k}_proj.weight": (_EXPERT_WIDTH, _WIDTH) for k in ("gate", "up")}
    return shapes
