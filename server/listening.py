"""Open the server's socket, and keep one that other machines can reach behind a key."""

import ipaddress
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ..options.running import ServerOptions
from ..report import GlmtoolError, OptionError


def require_key(server: ServerOptions) -> None:
    """Refuse to listen beyond this machine with no key, unless that is asked for."""
    address = _address(server.host, server.port)[-1][0]
    if not (server.api_key or server.no_api_key or ipaddress.ip_address(address).is_loopback):
        raise OptionError(
            f"Anyone who can reach {server.host} could use the server, since it has no key.",
            "Set --api-key or GLMTOOL_API_KEY. If that is what you want, pass --no-api-key.",
        )


def bind(host: str, port: int, stack: ExitStack) -> socket.socket:
    """Return a socket that is bound, and does not listen yet. `stack` closes it."""
    family, kind, protocol, _, address = _address(host, port)
    with explained(host, port):
        listener = stack.enter_context(socket.socket(family, kind, protocol))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    return listener


@contextmanager
def explained(host: str, port: int) -> Iterator[None]:
    """Turn the system's refusal of an address into an error that names it."""
    try:
        yield
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise GlmtoolError(
            f"Cannot listen on {host}:{port}: {cause}.", "Choose another --host or --port."
        ) from error


def _address(host: str, port: int) -> tuple[Any, ...]:
    """Look a host up as `socket.getaddrinfo` does, and prefer IPv4."""
    with explained(host, port):
        choices = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return min(choices, key=lambda choice: choice[0] != socket.AF_INET)
