"""Look at a repository on the Hub that is to be written, and commit files to it."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import errors

from ...report import HubError, OptionError
from .failures import FAILURES, status_of

_LOG_IN = "Run `hf auth login` with a token that may write there, or set HF_TOKEN."


@dataclass(frozen=True)
class Destination:
    """A repository that the user may write to, as of one commit. A new one has no commit."""

    repo_id: str
    commit: str | None = None
    files: Mapping[str, str | None] = field(default_factory=dict)
    """The SHA-256 of each file, by its path. The Hub gives it only for large files."""

    @contextmanager
    def fetched(self, name: str) -> Iterator[Path]:
        """Download a small file into a temporary folder, where it has the same name."""
        with tempfile.TemporaryDirectory(prefix="glmtool-") as folder:
            with _explained(self.repo_id):
                hub.hf_hub_download(self.repo_id, name, revision=self.commit, local_dir=folder)
            yield Path(folder, name)

    def change(self, added: Sequence[Path], removed: Sequence[str]) -> str:
        """Add and remove files in one commit, and return the repository's URL.

        It fails if another commit came first. The Hub is not sent what it has, so a second call
        goes on from the first.
        """
        with _explained(self.repo_id):
            api = hub.HfApi()
            operations = [
                *(hub.CommitOperationDelete(name, is_folder=False) for name in removed),
                *(hub.CommitOperationAdd(path.name, path) for path in added),
            ]
            api.create_commit(
                self.repo_id,
                operations,
                commit_message="Release with glmtool",
                parent_commit=self.commit,
            )
        return f"{api.endpoint}/{self.repo_id}"


def open_destination(repo_id: str, *, private: bool, create: bool) -> Destination:
    """List a repository. Refuses one that the token cannot write, or that is wrongly public."""
    with _explained(repo_id):
        api = hub.HfApi()
        account = api.whoami()
        if create:
            api.create_repo(repo_id, private=private or None, exist_ok=True)
        try:
            found = api.model_info(repo_id, files_metadata=True)
        except errors.RepositoryNotFoundError:
            if create:
                raise
            _require_creatable(repo_id, account)
            return Destination(repo_id)
        api.auth_check(repo_id, write=True)
    if private and not found.private:
        raise OptionError(
            f"{repo_id} exists and is public, so --private cannot hide the upload.",
            "Make it private in its settings on the Hub, or name another repository.",
        )
    files = {each.rfilename: each.lfs.sha256 if each.lfs else None for each in found.siblings or ()}
    return Destination(repo_id, found.sha, files)


def _require_creatable(repo_id: str, account: dict[str, Any]) -> None:
    """Judge by what the Hub says of the token, since trying would make the repository."""
    token = (account.get("auth") or {}).get("accessToken") or {}
    if token.get("role") == "read":
        raise HubError(f"Your token may only read, so it cannot make {repo_id}.", _LOG_IN)
    if scopes := (token.get("fineGrained") or {}).get("scoped"):
        owners = [
            scope.get("entity", {}).get("name", "")
            for scope in scopes
            if {"repo.write", "repo.contribute.write"} & set(scope.get("permissions", ()))
        ]
    elif token.get("role") == "fineGrained":
        owners = []
    else:
        groups = (org for org in account.get("orgs", ()) if org.get("roleInOrg") != "read")
        owners = [account["name"], *(org["name"] for org in groups)]
    if repo_id.partition("/")[0].lower() not in map(str.lower, owners):
        raise HubError(
            f"{repo_id} does not exist, and your token cannot make it. "
            f"It may write for {', '.join(owners) or 'no one'}.",
            "Check the owner's spelling and the token, or first make the repository on the Hub.",
        )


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
