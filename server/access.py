"""Access control: the API key, and the origins whose web pages may call the server."""

import hmac
from collections.abc import Collection
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from .errors import ApiError
from .routes import error_response

_OPEN_PATHS = ("/health", "/v1/health")


class AccessControl:
    """ASGI middleware that refuses a request before any of its body is read."""

    def __init__(self, app: ASGIApp, api_key: str | None, origins: Collection[str]) -> None:
        self._app, self._api_key, self._origins = app, api_key, origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_guarded = scope["type"] == "http" and scope["path"] not in _OPEN_PATHS
        error = self._objection(scope["method"], Headers(scope=scope)) if is_guarded else None
        app = error_response(scope, error) if error else self._app
        await app(scope, receive, send)

    def _objection(self, method: str, headers: Headers) -> ApiError | None:
        if self._api_key and not _has_key(headers, self._api_key):
            message = (
                "The API key is missing or wrong. "
                "Send it as `Authorization: Bearer KEY` or `x-api-key: KEY`."
            )
            return ApiError(HTTPStatus.UNAUTHORIZED, message, code="invalid_api_key")
        # A browser asks before it posts JSON to another origin, but not before it posts a form.
        is_json = headers.get("content-type", "").lower().startswith("application/json")
        origin = headers.get("origin")
        is_foreign = origin is not None and not {origin, "*"} & set(self._origins)
        if method == "POST" and is_foreign and not is_json:
            return ApiError(HTTPStatus.FORBIDDEN, "Web pages need their origin in --cors-origin.")
        return None


def _has_key(headers: Headers, key: str) -> bool:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    given = (token.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
    return any(hmac.compare_digest(text.encode("latin-1"), key.encode()) for text in given)
