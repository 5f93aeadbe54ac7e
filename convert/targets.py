"""A request for the best mix of a given size, and the mix that the search chooses for it."""

from dataclasses import dataclass, field, replace

from ..options.checks import parse_size, require_between, size_as_name
from ..quant.mix import Mix, TensorTypeOverrides, usual_mix
from ..report import OptionError, excerpt


@dataclass(frozen=True)
class MixRequest:
    """An output whose types are still to be found. Its limit is in bytes, in bits, or a type's."""

    name: str
    size: int = 0
    bits_per_weight: float = 0
    overrides: TensorTypeOverrides = field(default_factory=TensorTypeOverrides)
    """The types that the user has pinned."""
    gptq: bool = False
    stock: Mix | None = None
    """llama-quantize's mix whose `general.file_type` it takes, and with which it is compared."""
    size_only: bool = False
    """True if the speed of decoding on a CPU does not count."""
    lacks_type: bool = False
    """True while its name is only its size. `with_stock` adds the type."""
    is_quantised = True

    @property
    def keeps_stock_size(self) -> bool:
        """True for a type under --best, whose limit is the size of `stock`."""
        return not (self.size or self.bits_per_weight)

    def with_stock(self, stock: Mix) -> "MixRequest":
        """End its name in a stock type's, by which the Hub, Ollama and llama.cpp know a file."""
        return replace(
            self, name=f"{self.name}-{stock.name}", stock=usual_mix(stock.name), lacks_type=False
        )

    def limit(self, weights: int) -> int:
        """Return the most bytes that a file of so many weights may take, header included.

        It is 0 if it `keeps_stock_size`, which only `MixSpace.limit` can work out.
        """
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
    relative_speed: float | None = None
    """Its estimated speed of decoding on a CPU, over the stock type's."""


@dataclass(frozen=True, kw_only=True)
class ChosenMix(Mix):
    """The mix that answers a `MixRequest`. It is planned and written like any other."""

    search: MixSearch


def gains_from_calibration(mix: Mix | MixRequest) -> bool:
    """False for floats and for Q8_0, which neither an imatrix nor a search improves."""
    if isinstance(mix, MixRequest):
        return True
    return mix.is_quantised and not (
        mix.type.name == "Q8_0" and mix.overrides == TensorTypeOverrides(pure=mix.overrides.pure)
    )


def as_best(mix: Mix | MixRequest) -> Mix | MixRequest:
    """Apply --best: ask for the best mix of a type's size, under its name, rounded with GPTQ."""
    if isinstance(mix, MixRequest):
        return replace(mix, gptq=True)
    if not mix.is_quantised or mix.type.name == "Q8_0":
        return mix
    return MixRequest(mix.name, overrides=mix.overrides, gptq=True, stock=usual_mix(mix.type.name))


@dataclass(frozen=True)
class Methods:
    """--best, --gptq and --size-only, as the command or a recipe's output gives them."""

    best: bool = False
    gptq: bool | None = None
    """None leaves it to `best`."""
    size_only: bool = False

    def applied_to(self, mix: Mix | MixRequest) -> Mix | MixRequest:
        if not mix.is_quantised:
            return mix
        mix = as_best(mix) if self.best else mix
        mix = mix if self.gptq is None else replace(mix, gptq=self.gptq)
        return replace(mix, size_only=self.size_only) if isinstance(mix, MixRequest) else mix


def request_of_size(size: int | str) -> MixRequest:
    """Parse one value of --target-size."""
    if not (count := parse_size("--target-size", size)):
        raise OptionError(f"--target-size must be more than 0, and is {excerpt(size)}.")
    return MixRequest(size_as_name(str(size)), size=count, lacks_type=True)


def request_of_bits(bits: float | str) -> MixRequest:
    """Parse one value of --target-bpw."""
    try:
        require_between("--target-bpw", number := float(bits), 1, 64)
    except ValueError:
        raise OptionError(
            f"--target-bpw takes a number, such as 4.5, and got {excerpt(bits)}."
        ) from None
    return MixRequest(
        f"{repr(number).removesuffix('.0')}bpw", bits_per_weight=number, lacks_type=True
    )
