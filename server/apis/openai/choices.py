"""The fields that only OpenAI's two completion APIs have: several choices, and biased tokens."""

import re

from pydantic import Field, StrictBool, StrictInt

from ....engine.tokenizer import Tokenizer
from ....report import LimitError, excerpt
from ...errors import unusable
from ..fields import CommonFields

MAX_CHOICES = 128
MAX_ALTERNATIVES = 20
_MAX_BIASED_CHARACTERS = 100_000
_MAX_BIAS = 100
_BANNED = -1000.0

_Bias = StrictBool | float


class ChoiceFields(CommonFields):
    """The fields that only OpenAI's two completion APIs have."""

    n: int | None = Field(None, ge=1, le=MAX_CHOICES)
    """How many replies to write. With a `seed`, choice k is the reply to seed + k."""
    logit_bias: dict[str, _Bias] | list[tuple[StrictInt | str, _Bias]] | None = None
    """In OpenAI's form or llama-server's."""

    def biases(self, tokenizer: Tokenizer) -> dict[int, float]:
        """Return each token's bias.

        A text that is no id stands for each of its tokens, and false bans a token.
        """
        if isinstance(pairs := self.logit_bias or [], dict):
            pairs = [(_id_or_text(key), bias) for key, bias in pairs.items()]
        if sum(len(str(key)) for key, _ in pairs) > _MAX_BIASED_CHARACTERS:
            raise LimitError(
                f"The keys of logit_bias are over {_MAX_BIASED_CHARACTERS:,} characters."
            )
        biases = {}
        for key, bias in pairs:
            if bias is True or abs(bias) > _MAX_BIAS:
                cause = f"a bias must be false or from -100 to 100, and is {excerpt(bias)}"
                raise unusable("logit_bias", cause)
            ids = [key] if isinstance(key, int) else tokenizer.encode(key, continuing=True)
            biases |= dict.fromkeys(ids, _BANNED if bias is False else bias)
        return biases


def _id_or_text(key: str) -> int | str:
    return int(key) if re.fullmatch(r"-?[0-9]{1,18}", key) else key
