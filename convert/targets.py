"""A request for the best mix of a given size, and the mix that the search chooses for it."""

from dataclasses import dataclass, field

from ..options.checks import parse_size, require_between
from ..quant.mix import Mix, TensorTypeOverrides
from ..report import OptionError, excerpt


@dataclass(frozen=True)
class MixRequest:
    """An output whose types are still to be found. Its limit is in bytes, or else in bits."""

    name: str
    size: int = 0
    bits_per_weight: float = 0
    overrides: TensorTypeOverrides = field(default_factory=TensorTypeOverrides)
    """The types that the user has pinned."""
    gptq: bool = False
    is_quantised = True

    def limit(self, weights: int) -> int:
        """Return the most bytes that a file of so many weights may take, header included."""
        return self.size or int(self.bits_per_weight * weights / 8)


@dataclass(frozen=True)
class MixSearch:
    """How the mix for a target compares with llama-quantize's nearest, on held-out text."""

    target_size: int
    kl_divergence: float | None = None
    """None, like the fields below, if the model was not run."""
    stock_type: str | None = None
    stock_size: int | None = None
    stock_kl_divergence: float | None = None


@dataclass(frozen=True, kw_only=True)
class ChosenMix(Mix):
    """The mix that answers a `MixRequest`. It is planned and written like any other."""

    search: MixSearch


def request_of_size(size: int | str) -> MixRequest:
    """Parse one value of --target-size."""
    if not (count := parse_size("--target-size", size)):
        raise OptionError(f"--target-size must be more than 0, and is {excerpt(size)}.")
    return MixRequest(str(size).replace(" ", ""), size=count)


def request_of_bits(bits: float | str) -> MixRequest:
    """Parse one value of --target-bpw."""
    try:
        require_between("--target-bpw", number := float(bits), 1, 64)
    except ValueError:
        raise OptionError(
            f"--target-bpw takes a number, such as 4.5, and got {excerpt(bits)}."
        ) from None
    return MixRequest(f"{number:g}bpw", bits_per_weight=number)
