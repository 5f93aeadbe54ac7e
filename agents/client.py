"""Ask a running server about its models, and have it load or unload one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx2

from ..library.config.reading import read_config
from ..library.servers import ServerRecord
from ..options.running import host_name
from ..report import GlmtoolError, NotFoundError, OptionError, Reporter, excerpt, some_of
from .settings import KEY_VARIABLE, ServedModel

_TIMEOUT = httpx2.Timeout(30)
_PATIENTLY = httpx2.Timeout(30, read=None)


def server_url(text: str) -> str:
    """Return a server's address as `served_model` takes it: with a scheme, and without /v1."""
    url = (text if "://" in text else f"http://{text}").rstrip("/").removesuffix("/v1")
    with suppress(ValueError):  # which is how urlsplit refuses a port
        if (
            host_name(url)
            and (parts := urlsplit(url)).scheme in ("http", "https")
            and parts.port != 0
        ):
            return url
    raise OptionError(f"--url takes an address such as http://HOST:8080, and got {excerpt(text)}.")


def key_of(record: ServerRecord) -> str | None:
    """Return the key of a server of this user's: its own, the environment's, or its file's."""
    if key := record.key or os.environ.get(KEY_VARIABLE):
        return key
    with suppress(GlmtoolError):  # the server then says if it wants one
        return read_config(Path(record.config)).values.get("api_key") if record.config else None
    return None


def served_model(url: str, name: str | None, key: str | None, reporter: Reporter) -> ServedModel:
    """Have a server load a model, and describe it.

    With no name, it is the server's default, its only one, or the only one that is loaded.
    """
    with _connected(url, key) as client:
        models = _answer(client.get("/status"), url)["models"]
        name = name or _only_model(models, url)
        loaded = (model for model in models if model["state"] == "loaded")
        if not any(name.casefold() == model["name"].casefold() for model in loaded):
            reporter.notice(f"Waiting for the server to load {name}.")
        model = _answer(client.post("/models/load", json={"model": name}, timeout=_PATIENTLY), url)
        if model["embeds"]:
            raise OptionError(f"{model['name']} is for embeddings.", "Name a model that writes.")
        context, sees = int(model["context"]), bool(model["sees"])
        return ServedModel(url=url, name=model["name"], context=context, sees=sees, has_key=True)


def models_in_memory(url: str, key: str | None) -> list[dict[str, Any]]:
    """Return the models that a server has loaded or is loading, as /status describes them."""
    with _connected(url, key) as client:
        models = _answer(client.get("/status"), url)["models"]
        return [model for model in models if model["state"] != "unloaded"]


def unload_model(url: str, name: str, key: str | None) -> tuple[str, bool]:
    """Have a server unload a model. Returns its true name, and whether it was loaded."""
    with _connected(url, key) as client:
        answer = _answer(
            client.post("/models/unload", json={"model": name}, timeout=_PATIENTLY), url
        )
        return answer["name"], answer["was_loaded"]


@contextmanager
def _connected(url: str, key: str | None) -> Iterator[httpx2.Client]:
    headers = {b"authorization": f"Bearer {key}".encode()} if key else {}
    with httpx2.Client(base_url=url, headers=headers, timeout=_TIMEOUT, trust_env=False) as client:
        try:
            yield client
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise GlmtoolError(
                f"The server at {url} cannot be reached: {error}.", "Check that it is running."
            ) from error
        except (ValueError, LookupError, TypeError) as error:
            raise GlmtoolError(f"{url} does not answer as `glmtool serve` does.") from error


def _only_model(models: list[dict[str, Any]], url: str) -> str:
    writers = [model for model in models if not model["embeds"] and model["state"] != "removed"]
    defaults = [model for model in writers if model["is_default"]]
    loaded = [model for model in writers if model["state"] != "unloaded"]
    if len(names := [model["name"] for model in defaults or loaded or writers]) != 1:
        raise OptionError(
            f"The server at {url} has {some_of(names, 20) or 'none'}.", "Name a MODEL."
        )
    return names[0]


def _answer(response: httpx2.Response, url: str) -> Any:
    if response.status_code == httpx2.codes.UNAUTHORIZED:
        raise OptionError(
            f"The server at {url} wants its key.",
            f"Set {KEY_VARIABLE} to it. If it is in the config file, look for a mistake there.",
        )
    if response.is_success:
        return response.json()
    error = response.json()["error"]
    kind = NotFoundError if error["code"] in ("model_not_found", "no_models") else GlmtoolError
    raise kind(f"The server at {url} says: {error['message']}")
