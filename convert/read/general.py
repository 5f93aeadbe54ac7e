"""A GGUF's descriptive metadata: name, licence, default sampling and chat templates."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import gguf
from gguf import GGUFValueType, Keys

from ...options.sampling import RANGES
from ...report import Reporter
from ...storage.gguf.header import Metadata, Typed, as_typed, strings
from ...storage.tensor import LazyTensor
from .checkpoint.config import Config
from .checkpoint.templates import DEFAULT

HUB = "https://huggingface.co"
_General = Keys.General
_ENCODING = re.compile(r"b?fp?(8|16|32)", re.IGNORECASE)
_VERSION = re.compile(r"v\d+(\.\d+)*", re.IGNORECASE)
_SIZE = re.compile(r"(\d+x)?\d+(\.\d+)?[bBtTM]")
_CARD_TEXTS = {
    "license": _General.LICENSE,
    "license_name": _General.LICENSE_NAME,
    "license_link": _General.LICENSE_LINK,
}


class SamplingSetting(NamedTuple):
    """A sampling default that GGUF can store, with its type and its range."""

    field: str
    """Its name in generation_config.json, or else llama.cpp's name for it."""
    type: GGUFValueType
    low: float
    high: float

    @property
    def expected(self) -> str:
        return f"a number from {self.low} to {self.high}"

    def typed(self, value: Any) -> Typed | None:
        """Return the value with its GGUF type, or None if it is no number in range."""
        if type(value) not in (int, float) or not self.low <= value <= self.high:
            return None
        return Typed(self.type, int(value) if self.type == _INT else float(value))


_INT, _FLOAT = GGUFValueType.INT32, GGUFValueType.FLOAT32
SAMPLING_TYPES = {
    _General.SAMPLING_TEMP: SamplingSetting("temperature", _FLOAT, *RANGES["temperature"]),
    _General.SAMPLING_TOP_K: SamplingSetting("top_k", _INT, *RANGES["top_k"]),
    _General.SAMPLING_TOP_P: SamplingSetting("top_p", _FLOAT, *RANGES["top_p"]),
    _General.SAMPLING_MIN_P: SamplingSetting("min_p", _FLOAT, *RANGES["min_p"]),
    _General.SAMPLING_PENALTY_REPEAT: SamplingSetting(
        "repetition_penalty", _FLOAT, *RANGES["repeat_penalty"]
    ),
}


@dataclass(frozen=True)
class NameParts:
    """A model's name, in the parts of GGUF's naming convention."""

    full: str
    basename: str | None
    size_label: str | None
    finetune: str | None
    version: str | None

    @staticmethod
    def parse(full: str, measured_size: str | None) -> "NameParts":
        """Split a name. The gguf package's parser would make GLM-160x21B-4.5 of GLM-4.5."""
        words = [word for word in full.split("-") if word and not _ENCODING.fullmatch(word)]
        version = words.pop() if len(words) > 1 and _VERSION.fullmatch(words[-1]) else None
        at = next((n for n, word in enumerate(words) if n and _SIZE.fullmatch(word)), len(words))
        size = words[at][:-1] + words[at][-1].upper() if words[at:] else measured_size
        basename, finetune = "-".join(words[:at]), "-".join(words[at + 1 :])
        return NameParts(full, basename or full, size, finetune or None, version)

    def as_in(self, metadata: Metadata) -> "NameParts":
        """This name, with the parts that the metadata gives after any corrections."""
        keys = (_General.BASENAME, _General.SIZE_LABEL, _General.FINETUNE, _General.VERSION)
        parts = (metadata.get(key) for key in keys)
        return NameParts(self.full, *(part if isinstance(part, str) else None for part in parts))

    def file_name(self, outtype: str | None) -> str:
        """Return the conventional file name for a type, or with None for a vocabulary alone."""
        kind = None if outtype else "vocab"
        stem = gguf.naming_convention(
            self.full, self.basename, self.finetune, self.version, self.size_label, outtype, kind
        )
        return re.sub(r"[^\w.+]+", "-", stem).lstrip("-.") + ".gguf"


def size_label(tensors: Mapping[str, LazyTensor]) -> str | None:
    """A label such as 9.4B, or 160x21B for 160 experts and 21B weights when one is counted."""
    experts = [tensor for name, tensor in tensors.items() if name.endswith("_exps.weight")]
    total, routed = (sum(t.weights for t in group) for group in (tensors.values(), experts))
    count = experts[0].shape[0] if experts else 0
    return gguf.size_label(total, total - routed, routed // (count or 1), count) if total else None


def identity_metadata(
    name: NameParts, repo_id: str | None, card: Mapping[str, list[str]]
) -> Metadata:
    """Return the general.* keys for the name, the source and the model card's fields."""
    texts = {
        _General.TYPE: "model",
        _General.NAME: next(iter(card.get("model_name", [])), name.full),
        _General.BASENAME: name.basename,
        _General.SIZE_LABEL: name.size_label,
        _General.FINETUNE: name.finetune,
        _General.VERSION: name.version,
        _General.SOURCE_REPO_URL: repo_id and f"{HUB}/{repo_id}",
        **{key: ",".join(card.get(field, [])) for field, key in _CARD_TEXTS.items()},
    }
    lists = {
        _General.TAGS: card.get("tags", []) + card.get("pipeline_tag", []),
        _General.LANGUAGES: card.get("language", []),
    }
    return {
        **{key: text for key, text in texts.items() if text},
        **base_models(card.get("base_model", [])),
        **{key: strings(dict.fromkeys(items)) for key, items in lists.items() if items},
    }


def base_models(references: list[str]) -> Metadata:
    """Return the keys that list the base models, given their Hub ids, links or paths."""
    metadata: Metadata = {_General.BASE_MODEL_COUNT: len(references)} if references else {}
    for index, reference in enumerate(references):
        repo_id = reference.removeprefix(f"{HUB}/").rstrip("/")
        owner, _, name = repo_id.rpartition("/")
        metadata[_General.BASE_MODEL_NAME.format(id=index)] = name
        if re.fullmatch(r"\w[\w.-]*", owner):  # trainers also write the path of a local folder
            metadata[_General.BASE_MODEL_ORGANIZATION.format(id=index)] = owner
            metadata[_General.BASE_MODEL_REPO_URL.format(id=index)] = f"{HUB}/{repo_id}"
    return metadata


def sampling_metadata(generation: Config, reporter: Reporter) -> Metadata:
    """Return generation_config.json's sampling defaults as keys. A bad one is a warning."""
    metadata: Metadata = {}
    for key, setting in SAMPLING_TYPES.items():
        value = generation.get(setting.field)
        if typed := setting.typed(value):
            metadata[key] = typed
        elif value is not None:
            reporter.warning(
                f"{generation.invalid(setting.field, setting.expected)} It is left out."
            )
    # Publishers who state a temperature often leave do_sample out, so only a stated false counts.
    if not generation.flag("do_sample", True):
        metadata[_General.SAMPLING_TEMP] = Typed(_FLOAT, 0.0)
    return metadata


def stated_sampling(metadata: Metadata) -> dict[str, float]:
    """Return a GGUF's sampling defaults, under the names that llama.cpp and Ollama give them."""
    return {
        setting.field.replace("repetition", "repeat"): round(as_typed(metadata[key]).value, 6)
        for key, setting in SAMPLING_TYPES.items()
        if key in metadata
    }


def template_metadata(templates: Mapping[str, str]) -> Metadata:
    """Return the keys for the default chat template and for the named ones."""
    keys = Keys.Tokenizer
    metadata: Metadata = {keys.CHAT_TEMPLATE: templates[DEFAULT]} if DEFAULT in templates else {}
    named = {
        re.sub(r"\W", "_", name, flags=re.ASCII): text
        for name, text in templates.items()
        if name != DEFAULT
    }
    if named:
        metadata |= {keys.CHAT_TEMPLATE_N.format(name=name): text for name, text in named.items()}
        metadata[keys.CHAT_TEMPLATES] = strings(named)
    return metadata
