"""Tell chatglm2 from chatglm3. They share a config, a layout and a tokenizer file."""

import json
import re

from ...report import Reporter
from ...report.errors import NeedsOptionError, OptionError
from ...vocab import is_sentencepiece
from ..checkpoint.checkpoint import Checkpoint
from ..checkpoint.config import Config

VERSION = "the ChatGLM version"
"""A key that we add to the config: 2, 3, or 4 for glm-4-9b and codegeex4."""
_PUBLISHED = re.compile(r"(?:THUDM|zai-org|ZhipuAI)/(?:chatglm([23])|codegeex(2))-6b[\w-]*")
# Not <|user|> alone, which a fine-tune of chatglm2 may have taken from any other model.
_CHATGLM3_MARKUP = ("[gMASK]sop<|", "<|observation|>")


def settle(
    config: Config, checkpoint: Checkpoint, stated: int | None, reporter: Reporter
) -> Config:
    if not is_sentencepiece(checkpoint.tokenizer):
        if stated is not None:
            raise OptionError(
                f"{checkpoint.source.location} is not chatglm2 or 3, but a later GLM."
            )
        return config.with_values({VERSION: 4})
    evidence = {stated} if stated else _evidence(config, checkpoint)
    if len(evidence) == 1:
        return config.with_values({VERSION: evidence.pop()})
    unclear = f"{checkpoint.source.location} could be chatglm2 or chatglm3"
    if config.number("rope_ratio", 1) != 1:
        raise NeedsOptionError(
            f"{unclear}, and the two read its rope_ratio differently.",
            "Say which with --chatglm-version 2 or 3.",
        )
    # With no ratio they compute alike. chatglm2 never writes the extra tokens, and without them
    # chatglm3 would never stop.
    reporter.notice(
        f"{unclear}, so it gets chatglm3's role tokens. --chatglm-version 2 omits them."
    )
    return config.with_values({VERSION: 3})


def _evidence(config: Config, checkpoint: Checkpoint) -> set[int]:
    """Only a publisher's own name counts, since trainers overwrite it with any path."""
    settings = checkpoint.tokenizer.read_json("tokenizer_config.json")
    names = (config.get("_name_or_path"), settings.get("name_or_path"), checkpoint.model.repo_id)
    matches = (_PUBLISHED.fullmatch(str(name)) for name in names)
    versions = {int(match[1] or match[2]) for match in matches if match}
    text = json.dumps([settings, checkpoint.templates()])
    return versions | {3} if any(marker in text for marker in _CHATGLM3_MARKUP) else versions
