"""Classify the ways in which a request to the Hub fails, and explain each to the user."""

from json import JSONDecodeError

import httpx2
from huggingface_hub import constants, errors

from ...report import DiskError, GlmtoolError, HubError

TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504, *range(520, 530))
_LOG_IN = "run `hf auth login` or set HF_TOKEN."


class BadAnswerError(Exception):
    """The server sent something other than what was asked for, and may do better next time."""

    def __init__(self, answer: str, response: httpx2.Response | None = None) -> None:
        super().__init__(answer)
        self.response = response


# Xet has no class of its own for most failures, and raises RuntimeError or OSError.
FAILURES = (BadAnswerError, httpx2.HTTPError, OSError, RuntimeError, ValueError)
"""Everything that huggingface_hub raises when a request fails."""


def reason_for(error: BaseException) -> BaseException:
    """Unwrap huggingface_hub's "not in the cache" and "cannot refresh" to the request's failure."""
    is_wrapper = isinstance(error, errors.LocalEntryNotFoundError) or type(error) is ValueError
    return error.__cause__ or error if is_wrapper else error


def is_transient(error: BaseException) -> bool:
    """True if the same request may succeed later."""
    match reason_for(error):
        case httpx2.TransportError() if isinstance(error, errors.LocalEntryNotFoundError):
            return False  # huggingface_hub has already retried the connection
        case errors.HfHubHTTPError(response=response):
            return response.status_code in TRANSIENT_STATUSES
        case errors.OfflineModeIsEnabled():
            return False
        case OSError(errno=number):
            return number is None  # one with a number is from this machine's disk
        case ValueError() as reason:
            return isinstance(reason, JSONDecodeError | UnicodeDecodeError)
        case _:
            return True


def explain(error: BaseException, repo_id: str, revision: str | None, wanted: str) -> GlmtoolError:
    """Return the error to show for a failure to fetch `wanted`, a repository or a file in it."""
    match reason := reason_for(error):
        case errors.GatedRepoError():
            page = f"{constants.ENDPOINT}/{repo_id}"
            return HubError(f"{repo_id} is gated.", f"Accept its terms at {page}, then {_LOG_IN}")
        case errors.RepositoryNotFoundError() | errors.HFValidationError():
            cause = f"{repo_id} is neither a file or folder here nor a repository on the Hub."
            return HubError(cause, f"Check the spelling. If it is private, {_LOG_IN}")
        case errors.RevisionNotFoundError():
            cause = f"{repo_id} has no revision {revision or 'main'!r}."
            return HubError(cause, "Name one of its branches, tags or commits.")
        case errors.HfHubHTTPError(response=response):
            cause = f"The Hub answered {status_of(response)} for {wanted}."
            remedy = {
                401: "Check your token",
                402: "Check your account's download quota and billing",
                403: "Check your token",
                404: "Check the name and the revision",
            }.get(response.status_code, "Try again later")
        case BadAnswerError():
            cause, remedy = f"The Hub answered {reason} for {wanted}.", "Try again later"
        case _ if constants.HF_HUB_OFFLINE:
            cause, remedy = f"{wanted} is not in the cache, and HF_HUB_OFFLINE is set.", "Unset it"
        case httpx2.TransportError():
            cause = f"Cannot reach {constants.ENDPOINT} to fetch {wanted} ({reason})."
            remedy = "Check the network"
        case OSError(errno=int()):
            cause = f"Cannot store {wanted} in {constants.HF_HUB_CACHE}: {reason.strerror}."
            return DiskError(cause, "Set HF_HOME to keep the Hub's cache elsewhere.")
        case _:
            cause = f"The Hub failed to send {wanted}: {' '.join(str(reason).split()).rstrip('.')}."
            remedy = "Try again later, with HF_HUB_DISABLE_XET=1 if Xet is at fault"
    return HubError(cause, f"{remedy}, or give a local path.")


def status_of(response: httpx2.Response) -> str:
    """Return a response's status with its phrase, such as "404 Not Found"."""
    return f"{response.status_code} {response.reason_phrase}".strip()
