"""Why a request was refused, in terms that each dialect can put in its own shape."""

from http import HTTPStatus

from pydantic import ValidationError

from ..chat import ContextFullError
from ..engine.grammar import GrammarError
from ..report.errors import GlmtoolError


class ApiError(Exception):
    def __init__(
        self, status: int, message: str, *, code: str | None = None, field: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.field = int(status), code, field


def unusable(place: str, cause: str) -> ApiError:
    """`place` is a path in the body, such as input[2]."""
    return ApiError(400, f"{place} cannot be used: {cause}.", field=place.partition("[")[0])


def refusal(error: Exception) -> ApiError:
    """For an error from before the reply began, when one of ours is the request's fault."""
    match error:
        case ContextFullError():
            return ApiError(400, str(error), code="context_length_exceeded", field="messages")
        case GlmtoolError():
            return ApiError(HTTPStatus.BAD_REQUEST, str(error))
        case ValidationError():
            first = error.errors(include_input=False)[0]
            field = str(first["loc"][0]) if first["loc"] else None
            return ApiError(
                400, f"{field or 'The body'} is not valid: {first['msg']}.", field=field
            )
        case _:
            return failure(error)


def failure(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, GrammarError):  # the request's schema, though it shows only later
        return ApiError(HTTPStatus.BAD_REQUEST, str(error))
    cause = str(error) if isinstance(error, GlmtoolError) else f"glmtool failed, with {error!r}."
    return ApiError(HTTPStatus.INTERNAL_SERVER_ERROR, cause)
