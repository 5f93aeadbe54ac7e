"""The options of the verbs that run a text through a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from ..report import OptionError
from .checks import require_at_least, require_between
from .declare import Flag
from .output import Force

CHUNK_TOKENS = 512
MaxKl = Annotated[float | None, Flag("--max-kl N", "Fail above this KL divergence.")]


@dataclass(frozen=True, kw_only=True)
class TextOptions:
    """The text that a model is run on, and how it is cut into chunks."""

    text: Annotated[
        Path | None, Flag("-f --text FILE", "The text or dataset to run the model on.")
    ] = None
    context: Annotated[
        int | None, Flag("-c --ctx-size N", f"Tokens in a chunk. Default: {CHUNK_TOKENS}.")
    ] = None
    chunks: Annotated[
        int | None, Flag("--chunks N", "The most chunks to run. Default: all of the text.")
    ] = None

    def __post_init__(self) -> None:
        require_between("-c", self.context, 32, 1 << 17)
        require_at_least("--chunks", self.chunks, 1)

    @property
    def chunk_size(self) -> int:
        return self.context or CHUNK_TOKENS


@dataclass(frozen=True, kw_only=True)
class CorpusOptions(TextOptions):
    """The text and the conversations that an importance matrix is computed on."""

    messages: Annotated[
        Path | None, Flag("--messages FILE", "Conversations to run the model on, as JSON Lines.")
    ] = None
    parse_special: Annotated[
        bool, Flag("--parse-special", "Let the text spell role and markup tokens.")
    ] = False

    from_chunk: Annotated[int, Flag("--chunk --from-chunk N", "Skip the first N chunks.")] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least("--from-chunk", self.from_chunk, 0)

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.text, self.messages) if path]


@dataclass(frozen=True, kw_only=True)
class ImatrixOptions:
    """The options of `imatrix`."""

    output: Annotated[
        Path, Flag("-o --outfile --output PATH", "The imatrix to write.", writes=True)
    ] = Path("imatrix.gguf")
    corpus: CorpusOptions
    merge: Annotated[
        Sequence[Path], Flag("--merge --in-file FILE", "Add this imatrix.", repeats=True)
    ] = ()
    process_output: Annotated[
        bool, Flag("--process-output", "Also collect data for output.weight.")
    ] = False
    force: Force = False

    def __post_init__(self) -> None:
        if self.output.suffix.lower() == ".dat":
            raise OptionError(
                f"{self.output} is a name for llama.cpp's legacy format, and glmtool writes GGUF.",
                f"Call it {self.output.with_suffix('.gguf')}.",
            )
