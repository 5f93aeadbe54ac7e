"""Errors of a request, in a neutral form that each API puts in its own shape."""

from http import HTTPStatus

from pydantic import ValidationError

from ..chat import ContextFullError
from ..engine.grammar import GrammarError
from ..markup.messages.reading import CannotSeeError
from ..native.rpc.link import WorkerError
from ..report import GlmtoolError

CLIENT_LEFT = 499  # as nginx logs it


class ApiError(Exception):
    """A refused or failed request, with its HTTP status and the field at fault."""

    def __init__(
        self, status: int, message: str, *, code: str | None = None, field: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.field = int(status), code, field


class LoadError(ApiError):
    """A model could not be loaded. Each request that waited for it gets this."""


def cannot_see(error: CannotSeeError, field: str) -> ApiError:
    """Return the 400 for an image that is sent to a model with no projector."""
    return ApiError(400, str(error), code="images_not_supported", field=field)


def unusable(place: str, cause: str) -> ApiError:
    """Return a 400 for `place`, which is a path in the body such as input[2]."""
    return ApiError(400, f"{place} cannot be used: {cause}.", field=place.partition("[")[0])


def client_left() -> ApiError:
    """Return the error that ends the work for a client that has gone."""
    return ApiError(CLIENT_LEFT, "The client left.")


def shutting_down() -> ApiError:
    """Return the 503 for a request that the server's end cuts off."""
    return ApiError(HTTPStatus.SERVICE_UNAVAILABLE, "The server is shutting down.")


def refusal(error: Exception) -> ApiError:
    """Convert an error raised before the reply began. A GlmtoolError is then the client's fault."""
    match error:
        case ContextFullError():
            return ApiError(400, str(error), code="context_length_exceeded", field="messages")
        case CannotSeeError():
            return cannot_see(error, "messages")
        case GlmtoolError():
            return ApiError(HTTPStatus.BAD_REQUEST, str(error))
        case ValidationError():
            first = error.errors(include_input=False)[0]
            field = str(first["loc"][0]) if first["loc"] else None
            message = f"{field or 'The body'} is not valid: {first['msg']}."
            return ApiError(400, message, field=field)
        case _:
            return failure(error)


def failure(error: Exception) -> ApiError:
    """Convert an error raised while the reply was being written."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, GrammarError):  # the client's schema is at fault
        return ApiError(HTTPStatus.BAD_REQUEST, str(error))
    if isinstance(error, WorkerError):
        return ApiError(HTTPStatus.SERVICE_UNAVAILABLE, str(error), code="worker_unavailable")
    cause = str(error) if isinstance(error, GlmtoolError) else f"glmtool failed, with {error!r}."
    return ApiError(HTTPStatus.INTERNAL_SERVER_ERROR, cause)
