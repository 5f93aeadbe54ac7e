"""Ask a server what an agent needs to know about one of its models."""

import uuid
from typing import Any
from urllib.parse import quote, urlsplit

import httpx2

from ..options.running import host_name
from ..report import GlmtoolError, NotFoundError, OptionError, Reporter, excerpt, some_of
from .settings import KEY_VARIABLE, ServedModel

_TIMEOUT = httpx2.Timeout(30)
_WHILE_LOADING = httpx2.Timeout(30, read=None)


def server_url(text: str) -> str:
    """Return a server's address as `served_model` takes it: with a scheme, and without /v1."""
    url = (text if "://" in text else f"http://{text}").rstrip("/").removesuffix("/v1")
    if not (host_name(url) and urlsplit(url).scheme in ("http", "https")):
        raise OptionError(
            f"--url takes an address such as http://HOST:8080, and got {excerpt(text)}."
        )
    return url


def served_model(url: str, name: str | None, key: str | None, reporter: Reporter) -> ServedModel:
    """Have a server load a model, and describe it.

    With no name, the model is the server's only one, or the only one that is loaded.
    """
    headers = {b"authorization": f"Bearer {key}".encode()} if key else {}
    with httpx2.Client(base_url=url, headers=headers, timeout=_TIMEOUT, trust_env=False) as client:
        try:
            return _described(client, url, name, reporter)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise GlmtoolError(
                f"The server at {url} cannot be reached: {error}.", "Check that it is running."
            ) from error
        except (ValueError, LookupError, TypeError) as error:
            raise GlmtoolError(f"{url} does not answer as `glmtool serve` does.") from error


def _described(
    client: httpx2.Client, url: str, wanted: str | None, reporter: Reporter
) -> ServedModel:
    def states() -> dict[str, Any]:
        return {each["name"]: each for each in _answer(client.get("/status"), url)["models"]}

    def listed(name: str) -> Any:
        return _answer(client.get(f"/v1/models/{quote(name)}"), url)

    # The answer has the model's true name, even from a server that takes any.
    model = listed(wanted or _only_model(states(), url))
    is_other = wanted and wanted.casefold().removesuffix(".gguf") != model["id"].casefold()
    if is_other and client.get(f"/v1/models/{uuid.uuid4()}").is_success:
        raise NotFoundError(
            f"You named {excerpt(wanted)}, but the server at {url} has only {model['id']}.",
            "To use that model, leave the name out.",
        )
    if not model["max_model_len"]:
        reporter.notice(f"Waiting for the server to load {model['id']}.")
        body = {"model": model["id"], "content": ""}
        _answer(client.post("/tokenize", json=body, timeout=_WHILE_LOADING), url)
        model = listed(model["id"])
    name, context = model["id"], int(model["max_model_len"])
    sees = bool(states().get(name, {}).get("sees"))
    return ServedModel(url=url, name=name, context=context, sees=sees, has_key=True)


def _only_model(models: dict[str, Any], url: str) -> str:
    loaded = [name for name, model in models.items() if model["state"] != "unloaded"]
    if len(names := loaded or list(models)) != 1:
        raise OptionError(
            f"The server at {url} has {some_of(names, 20) or 'none'}.", "Name a MODEL."
        )
    return names[0]


def _answer(response: httpx2.Response, url: str) -> Any:
    if response.status_code == httpx2.codes.UNAUTHORIZED:
        raise OptionError(f"The server at {url} wants its key.", f"Set {KEY_VARIABLE} to it.")
    if response.is_success:
        return response.json()
    error = response.json()["error"]
    kind = NotFoundError if error["code"] == "model_not_found" else GlmtoolError
    raise kind(f"The server at {url} says: {error['message']}")
