"""The options of the verbs that run a text through a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from ..report import OptionError
from .checks import require_at_least, require_between
from .declare import Flag, option, option_group, repeated, switch
from .output import Force

CHUNK_TOKENS = 512
RUINED_KL = 1.3  # docs/verify.md says how it was chosen
MaxKl = Annotated[
    float | None, Flag("--max-kl N", f"Fail above this KL divergence. Default: {RUINED_KL}.")
]


@option_group
class ChunkOptions:
    """How a text is cut into chunks."""

    context: int | None = option("-c --ctx-size N", f"Tokens in a chunk. Default: {CHUNK_TOKENS}.")
    chunks: int | None = option(
        "--chunks N",
        "The most chunks to run. Default: all of your file, or enough of the built-in text.",
    )

    def __post_init__(self) -> None:
        require_between("-c", self.context, 32, 1 << 17)
        require_at_least("--chunks", self.chunks, 1)

    @property
    def chunk_size(self) -> int:
        return self.context or CHUNK_TOKENS


@option_group
class TextOptions(ChunkOptions):
    """The text that a model is measured on."""

    text: Path | None = option("-f --text FILE", "The text or dataset to run the model on.")


@option_group
class CorpusOptions(ChunkOptions):
    """The texts and the conversations that an importance matrix is computed on."""

    text: Sequence[str | Path] = repeated(
        "-f --text FILE", "A text or dataset, here or on the Hub. Default: a built-in text."
    )
    messages: Path | None = option(
        "--messages FILE", "Conversations to run the model on, as JSON Lines."
    )
    parse_special: bool = switch("--parse-special", "Let the text spell role and markup tokens.")

    from_chunk: int = option("--chunk --from-chunk N", "Skip the first N chunks.", default=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least("--from-chunk", self.from_chunk, 0)


@option_group
class ImatrixOptions:
    """The options of `imatrix`."""

    output: Path = option(
        "-o --outfile --output PATH",
        "The imatrix to write.",
        default=Path("imatrix.gguf"),
        writes=True,
    )
    corpus: CorpusOptions
    merge: Sequence[Path] = repeated("--merge --in-file FILE", "Add this imatrix to the result.")
    process_output: bool = switch("--process-output", "Also collect data for output.weight.")
    force: Force = False

    def __post_init__(self) -> None:
        if self.output.suffix.lower() == ".dat":
            raise OptionError(
                f"{self.output} is a name for llama.cpp's legacy format, and glmtool writes GGUF.",
                f"Call it {self.output.with_suffix('.gguf')}.",
            )
