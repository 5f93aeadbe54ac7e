"""The library's errors. Code tells them apart by class or by `code`, and never by their words."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

ErrorCode = Literal[
    "bad-option",
    "needs-option",
    "not-found",
    "bad-input",
    "damaged",
    "mismatch",
    "unsupported",
    "over-limit",
    "exists",
    "changed",
    "busy",
    "disk",
    "no-room",
    "hub",
    "range-ignored",
    "llama-cpp",
    "setup",
    "not-gguf",
    "template",
    "bad-schema",
    "context-full",
    "worker",
    "no-memory",
    "cache-full",
    "non-finite",
    "fault",
    "failed",
]


class GlmtoolError(Exception):
    """Something could not be done. Its message is the cause, followed by the remedy.

    `cause` names the file and what is wrong with it. `remedy` says what to do, and may be empty.
    `code` says which kind of error it is.
    """

    code: ErrorCode = "failed"

    def __init__(self, cause: str = "", remedy: str = "") -> None:
        super().__init__(f"{cause} {remedy}" if remedy else cause)
        self.cause, self.remedy = cause, remedy


class OptionError(GlmtoolError):
    """An option has a wrong value, is missing, or contradicts another."""

    code = "bad-option"


class NeedsOptionError(GlmtoolError):
    """A checkpoint converts only with the option of `convert` that the remedy names."""

    code = "needs-option"


class NotFoundError(GlmtoolError):
    """A file, a repository, a key or a tensor is not there."""

    code = "not-found"


class InputError(GlmtoolError):
    """A file or a message can be read, but its content is not valid."""

    code = "bad-input"


class DamagedError(GlmtoolError):
    """A file is cut short or corrupt."""

    code = "damaged"


class MismatchError(GlmtoolError):
    """Two inputs do not belong together, such as a model and another model's imatrix."""

    code = "mismatch"


class UnsupportedError(GlmtoolError):
    """The input is valid, but glmtool or llama.cpp cannot handle it."""

    code = "unsupported"


class LimitError(GlmtoolError):
    """The input is past a stated limit."""

    code = "over-limit"


class ExistsError(GlmtoolError):
    """The output is already there, and replacing it was not allowed."""

    code = "exists"


class ChangedError(GlmtoolError):
    """A file changed while it was being read, or since an earlier run that is being resumed."""

    code = "changed"


class BusyError(GlmtoolError):
    """Another process is writing the same output."""

    code = "busy"


class DiskError(GlmtoolError):
    """The system refused to read or write a file."""

    code = "disk"


class NoRoomError(GlmtoolError):
    """The disk has too little free space."""

    code = "no-room"


class HubError(GlmtoolError):
    """The Hugging Face Hub could not be reached, or refused a request."""

    code = "hub"


class LlamaError(GlmtoolError):
    """llama.cpp refused a model, or failed while it ran one."""

    code = "llama-cpp"


class SetupError(GlmtoolError):
    """Something that glmtool needs is not installed, or does not work on this machine."""

    code = "setup"


@contextmanager
def located(where: object) -> Iterator[None]:
    """Put `where` before the cause of any error raised inside, such as a file and a line."""
    try:
        yield
    except GlmtoolError as error:
        error.cause, error.args = f"{where}: {error.cause}", (f"{where}: {error}",)
        raise
