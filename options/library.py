"""The options of `pull` and `fit`."""

from typing import Annotated

from .declare import Flag

PlannedContext = Annotated[
    int | None,
    Flag(
        "-c --ctx-size N", "Leave room for this context. 0: the model's. Default: as `chat` does."
    ),
]
WithProjector = Annotated[bool, Flag("--no-mmproj", "Leave out the projector, which reads images.")]
OnlyChoose = Annotated[
    bool, Flag("--dry-run", "Say which file it would take, and download only headers.")
]
