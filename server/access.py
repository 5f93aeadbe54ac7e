"""Access control: the API key, the names that the server answers to, and web pages' origins."""

import hmac
import ipaddress
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from ..options.running import ServerOptions, host_name
from ..report import excerpt
from .activity import Activity
from .errors import ApiError
from .page import ASSETS
from .routes import error_response

_OPEN_PATHS = ("/health", "/v1/health", *ASSETS)  # the page asks for the key itself
_MAX_PATH = 200
_WEB_ORIGINS = ("http:", "https:", "null")  # desktop apps send others, such as vscode-file://


class AccessControl:
    """ASGI middleware that refuses a request before any of its body is read.

    Without a key, loopback is all that protects a server, and any web page can reach loopback by
    pointing its own name at 127.0.0.1. The Host and Origin headers then give the page away.

    So such a server answers only to localhost and the names under it, loopback addresses, 0.0.0.0,
    --host and --allow-host. Any other server checks names only if --allow-host is given.
    """

    def __init__(
        self, app: ASGIApp, options: ServerOptions, activity: Activity, *, is_loopback: bool
    ) -> None:
        self._app, self._api_key, self._activity = app, options.api_key, activity
        self._origins = set(options.cors_origins)
        self._names = {"localhost", options.host.lower(), *map(host_name, options.allowed_hosts)}
        is_wanted = bool(options.allowed_hosts) or (is_loopback and not options.api_key)
        self._checks_names = is_wanted and "*" not in self._names

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        error = self._objection(scope) if scope["type"] == "http" else None
        if error and scope["method"] == "POST" and not scope["path"].startswith("/page/"):
            self._activity.record_error("refused", None, scope["path"][:_MAX_PATH], error)
        app = error_response(scope, error) if error else self._app
        await app(scope, receive, send)

    def _objection(self, scope: Scope) -> ApiError | None:
        headers = Headers(scope=scope)
        if not self._answers_to(host := headers.get("host", "localhost")):
            message = f"The host {excerpt(host)} is not allowed. Add its name with --allow-host."
            return ApiError(HTTPStatus.FORBIDDEN, message, code="host_not_allowed")
        is_open = scope["path"] in _OPEN_PATHS
        if self._api_key and not (is_open or _has_key(headers, self._api_key)):
            message = (
                "The API key is missing or wrong. "
                "Send it as `Authorization: Bearer KEY` or `x-api-key: KEY`."
            )
            return ApiError(HTTPStatus.UNAUTHORIZED, message, code="invalid_api_key")
        origin = headers.get("origin")
        if origin is None or {origin, "*"} & self._origins:
            return None
        # A browser asks before it posts JSON to another origin, but not before it posts a form.
        is_json = headers.get("content-type", "").lower().startswith("application/json")
        is_foreign = origin.lower().startswith(_WEB_ORIGINS) and not self._answers_to(origin)
        if is_foreign or (scope["method"] == "POST" and not is_json):
            message = f"The origin {excerpt(origin)} is not allowed. Add it with --cors-origin."
            return ApiError(HTTPStatus.FORBIDDEN, message, code="origin_not_allowed")
        return None

    def _answers_to(self, address: str) -> bool:
        name = host_name(address)
        return not self._checks_names or name in self._names or _is_local(name)


def _is_local(name: str) -> bool:
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return name.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def _has_key(headers: Headers, key: str) -> bool:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    given = (token.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
    return any(hmac.compare_digest(text.encode("latin-1"), key.encode()) for text in given)
