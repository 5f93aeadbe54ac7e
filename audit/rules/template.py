"""Rules about the chat template, which they render in the sandbox."""

from typing import Any

from gguf import Keys

from ...convert.read.general import template_metadata
from ...markup.templates.files import templates_by_name
from ...model.model_file import TOOL_TEMPLATE, Changes
from ...report import InputError, some_of
from ...storage.gguf.header import Metadata
from ...storage.json_text import parse_json
from ...vocab.vocab import SENTENCEPIECE
from ..findings import CheckedModel, Fault, Faults, rule
from ..template_probes import drops_message_after, fails_plainly, fails_with_tools, first_prompt
from .vocabulary import ROLE_MARKER

_KEYS = Keys.Tokenizer
_REPLACE = "Replace it: `glmtool edit --chat-template-file FILE`, or `glmtool repair --source`."
# The markers that open a turn in ChatML, Llama 3 and 4, Mistral, Gemma, harmony, Granite,
# Command R, DeepSeek and GLM.
_TURN_MARKERS = (
    *("<|im_start|>", "<|start_header_id|>", "<|header_start|>", "[INST]", "<start_of_turn>"),
    *("<|turn>", "<|start|>", "<|start_of_role|>", "<|START_OF_TURN_TOKEN|>", "<｜User｜>"),
    "<|user|>",
)


def _from_source(model: CheckedModel) -> Changes | None:
    """The changes that put the source's templates in the file, if they differ and they work."""
    theirs = model.reference.templates if model.reference else {}
    return _replacement(model, theirs) if _differs(model) else None


def _replacement(model: CheckedModel, templates: Metadata) -> Changes | None:
    """The changes that put these templates in the file, if they work."""
    if not isinstance(default := templates.get(_KEYS.CHAT_TEMPLATE), str):
        return None
    for jinja, fails in (
        (default, fails_plainly),
        (templates.get(TOOL_TEMPLATE), fails_with_tools),
    ):
        template = model.template_of(jinja if isinstance(jinja, str) else default)
        if not template or fails(template):
            return None
    return model.template_changes(templates)


def _templates_in_json(text: str) -> Metadata | None:
    """None if the text is not JSON, and empty if it is JSON that holds no template."""
    try:
        value = parse_json(text.removeprefix("\ufeff"), "", strict=False)
    except InputError:
        return None
    stored = value.get("chat_template", value) if isinstance(value, dict) else value
    try:
        return template_metadata(templates_by_name(stored, ""))
    except InputError:
        return {}


def _prompt(model: CheckedModel) -> str:
    is_broken = model.has_unrepaired("template-broken")
    return first_prompt(model.template) if model.template and not is_broken else ""


def _differs(model: CheckedModel) -> bool:
    def normal(texts: Any) -> dict[str, str]:
        return {k: t.replace("\r\n", "\n").strip() for k, t in texts.items() if isinstance(t, str)}

    reference = model.reference
    return bool(reference and reference.templates) and (
        normal(reference and reference.templates) != normal(model.templates)
    )


@rule("template-missing", "error", "Add one: `glmtool edit --chat-template-file FILE`.")
def template_missing(model: CheckedModel) -> Faults:
    """The source has a chat template and the file has none."""
    reference = model.reference
    if model.template is None and reference and _KEYS.CHAT_TEMPLATE in reference.templates:
        yield Fault(f"It has no chat template, and {reference.location} has.", reference.templates)


@rule("template-broken", "error", _REPLACE)
def template_broken(model: CheckedModel) -> Faults:
    """The template is JSON and not Jinja, fails on a user's message or leaves it out, or exceeds
    the limits on time and memory. It is a warning if the model is not a GLM and may only need other
    input, such as speech."""
    if (template := model.template) is None:
        return
    if (inside := _templates_in_json(template.source)) is not None:
        evidence = "The template is JSON, such as a whole chat_template.json, and not Jinja."
        yield Fault(evidence, _from_source(model) or _replacement(model, inside))
    elif failure := fails_plainly(template):
        evidence = f"The template fails on one user's message: {failure.reason}"
        is_certain = model.has_glm_vocabulary or failure.is_certain
        yield Fault(evidence, _from_source(model), is_doubtful=not is_certain)
    elif before := drops_message_after(template):
        evidence = f"The template leaves out a user's message that follows {before}."
        yield Fault(evidence, _from_source(model), is_doubtful=not model.has_glm_vocabulary)


@rule("template-foreign", "warning", _REPLACE)
def template_foreign(model: CheckedModel) -> Faults:
    """The template is another family's, such as Llama's on a GLM: it marks turns with text that is
    not a token, though the vocabulary has markers of its own. Pass `--ignore template-foreign` for
    a model that was tuned that way."""
    prompt, vocab = _prompt(model), model.vocab
    written = [marker for marker in _TURN_MARKERS if marker in prompt]
    own = [marker for marker in _TURN_MARKERS if marker in vocab.added]
    if model.has_glm_vocabulary:
        written += ROLE_MARKER.findall(prompt)[:100]  # Phi's template shares GLM's role markers
    elif not own or set(own) & set(written):
        return
    if lacking := [marker for marker in dict.fromkeys(written) if marker not in vocab.tokens]:
        evidence = f"The template writes {some_of(lacking)}, which the vocabulary lacks."
        yield Fault(evidence, _from_source(model))


@rule("template-tools", "error", _REPLACE)
def template_tools(model: CheckedModel) -> Faults:
    """The template renders without tools, and fails with a tool or a call. It is a warning if the
    failure is specific to Python's Jinja, which transformers and glmtool use but not llama.cpp."""
    if model.has_unrepaired("template-broken"):
        model.unchecked.append("the template with tools, its BOS and its end of turn.")
        return
    template = model.template_of(model.templates.get(TOOL_TEMPLATE)) or model.template
    if template and (failure := fails_with_tools(template)):
        evidence = f"The template fails with tools: {failure.reason}"
        yield Fault(evidence, _from_source(model), is_doubtful=failure.kind == "python-only")


@rule("template-differs", "warning", _REPLACE)
def template_differs(model: CheckedModel) -> Faults:
    """The template is not the source's. If that is on purpose, pass `--ignore template-differs`."""
    if model.reference and not model.has_unrepaired("template-broken") and _differs(model):
        location = model.reference.location
        yield Fault(f"Its chat template is not that of {location}.", _from_source(model))


@rule("bos", "error", _REPLACE)
def bos(model: CheckedModel) -> Faults:
    """A prompt would begin with a token too many or too few: the template writes BOS twice, or
    `add_bos_token` differs from the source's, or is true though the template writes `[gMASK]`."""
    vocab, stated = model.vocab, model.header.get(_KEYS.ADD_BOS, bool)
    adds = vocab.model == SENTENCEPIECE if stated is None else stated
    prompt = _prompt(model)
    first = vocab.role_spellings.get("bos_token")
    if first and prompt.startswith(2 * first):
        yield Fault(f"The template writes {first} twice.")
    theirs = model.reference and model.reference.vocab
    if vocab.begins_with_glm_prefix(prompt):
        if adds:
            evidence = (
                f"The template writes [gMASK] itself, and {_KEYS.ADD_BOS} adds a token before."
            )
            yield Fault(evidence, {_KEYS.ADD_BOS: False})
    elif theirs and theirs.add_bos != adds and (stated is not None or vocab.model == SENTENCEPIECE):
        role = {_KEYS.BOS_ID: theirs.roles["bos_token"]} if theirs.add_bos else {}
        evidence = f"{_KEYS.ADD_BOS} is {adds}, and the source's is {theirs.add_bos}."
        yield Fault(evidence, {_KEYS.ADD_BOS: theirs.add_bos, **role})
