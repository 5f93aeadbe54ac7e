"""How a model's experts are arranged, and so how many can go and which tensors then change."""

import re
from dataclasses import dataclass

import numpy as np
from gguf import Keys

from ....report import OptionError, UnsupportedError
from ....storage.gguf.header import as_typed, layer_of
from ...content import ModelContent

_PER_EXPERT = re.compile(
    r"blk\.\d+\.(ffn_(gate|up|down|gate_up)_exps\.\w+|ffn_gate_inp\.(weight|bias)|exp_probs_b.*)"
)
# These route by a table of tokens, or tie smaller experts to groups of the others.
_OTHER_ROUTING = re.compile(r"\.ffn_gate_tid2eid|_chexps\.")
_LEAST_IN_A_GROUP = 2  # a group is ranked by its best two, and one expert is no mixture


def is_per_expert(name: str) -> bool:
    """True for a tensor that has a slice for each routed expert, along its first dimension."""
    return bool(_PER_EXPERT.fullmatch(name))


@dataclass(frozen=True)
class ExpertLayout:
    """A model's routed experts. llama.cpp has one count for all layers, the MTP layer included."""

    count: int
    used: int
    groups: int
    used_groups: int
    layers: tuple[int, ...]

    @property
    def removable(self) -> range:
        """The numbers of experts that can be removed. Every group must lose as many."""
        least = max(-(-self.used // self.used_groups), _LEAST_IN_A_GROUP) * self.groups
        return range(0, max(self.count - least, 0) + 1, self.groups)

    def require_removable(self, removed: int) -> None:
        """Refuse a number of experts that would leave a model that cannot run."""
        if removed > (most := self.removable[-1]):
            groups = f" from {self.used_groups} of {self.groups} groups" * (self.groups > 1)
            raise OptionError(
                f"--prune-experts {removed} would leave too few. Each layer has {self.count} "
                f"experts, and a token uses {self.used}{groups}.",
                f"Remove at most {most}." if most else "This model has none to spare.",
            )
        if over := removed % self.groups:
            below, above = removed - over, removed - over + self.groups
            raise OptionError(
                f"This model's experts are in {self.groups} groups, which must stay equal, so "
                f"--prune-experts must be a multiple of {self.groups}.",
                f"Remove {f'{below} or ' * bool(below)}{above}.",
            )

    def best(self, scores: np.ndarray, removed: int) -> tuple[int, ...]:
        """Choose one layer's experts to keep: those of each group that have the highest scores."""
        numbers = np.arange(self.count).reshape(self.groups, -1)
        ranks = np.argsort(-scores.reshape(self.groups, -1), axis=1, kind="stable")
        kept = np.take_along_axis(numbers, ranks[:, : (self.count - removed) // self.groups], 1)
        return tuple(sorted(kept.ravel().tolist()))


def read_layout(content: ModelContent) -> ExpertLayout:
    """Read how a model's experts are arranged. A model that cannot be pruned is refused."""

    def number(key: str) -> int:
        value = as_typed(content.metadata.get(key.format(arch=content.architecture), 1)).value
        values = value if isinstance(value, list) else [value]  # some keys may differ by layer
        return max([1, *(each for each in values if isinstance(each, int))])

    if not content.tensors:
        raise OptionError("--vocab-only leaves no experts to prune.", "Leave one out.")
    keys = Keys.LLM
    count, groups = number(keys.EXPERT_COUNT), number(keys.EXPERT_GROUP_COUNT)
    sliced = [name for name in content.tensors if is_per_expert(name)]
    if count == 1 or not sliced:
        raise OptionError(
            f"This {content.architecture} model has no routed experts to prune.",
            "Leave out --prune-experts.",
        )
    odd = [name for name in sliced if content.tensors[name].shape[0] != count]
    if odd := odd + [name for name in content.tensors if _OTHER_ROUTING.search(name)]:
        raise UnsupportedError(
            f"This {content.architecture} model cannot be pruned, because {odd[0]} does not divide "
            f"into its {count} experts.",
            "Leave out --prune-experts.",
        )
    if count % groups:
        raise UnsupportedError(f"This model cannot divide {count} experts into {groups} groups.")
    used_groups = min(number(keys.EXPERT_GROUP_USED_COUNT), groups)
    layers = tuple(sorted({layer_of(name) or 0 for name in sliced}))
    return ExpertLayout(count, number(keys.EXPERT_USED_COUNT), groups, used_groups, layers)
