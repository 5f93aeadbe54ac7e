"""Send a folder to a repository on the Hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors

from ...report import HubError
from .failures import FAILURES, status_of

_LOG_IN = "Run `hf auth login` with a token that may write, or set HF_TOKEN."


def require_login(repo_id: str) -> None:
    with _explained(repo_id):
        hub.HfApi().whoami()


def upload_folder(folder: Path, repo_id: str, *, private: bool) -> str:
    """Hidden files stay here. The Hub is not sent what it has, so a second call goes on."""
    with _explained(repo_id):
        api = hub.HfApi()
        url = api.create_repo(repo_id, private=private or None, exist_ok=True)
        api.upload_folder(repo_id=repo_id, folder_path=folder, ignore_patterns=[".*"])
    return str(url)


@contextmanager
def _explained(repo_id: str) -> Iterator[None]:
    try:
        yield
    except errors.LocalTokenNotFoundError as error:
        raise HubError(f"Uploading to {repo_id} needs a token.", _LOG_IN) from error
    except FAILURES as error:
        response = error.response if isinstance(error, errors.HfHubHTTPError) else None
        if response is not None and response.status_code in (401, 403):
            raise HubError(
                f"The Hub answered {status_of(response)} for {repo_id}.", _LOG_IN
            ) from error
        cause = f"The upload to {repo_id} failed: {' '.join(str(error).split()).rstrip('.')}."
        raise HubError(cause, "The same command goes on from here.") from error
