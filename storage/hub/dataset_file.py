"""Download one file of a dataset on the Hub, into huggingface_hub's cache."""

from contextlib import suppress
from functools import partial
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import disable_progress_bars

from ...report import LimitError, NotFoundError, Reporter, human_size
from ..text import MAX_SMALL_FILE
from .failures import FAILURES, explain
from .retries import Retrier


def download_dataset_file(
    repo_id: str, revision: str | None, file: str, reporter: Reporter
) -> Path:
    """Return the file's path here. If the Hub cannot be reached, a cached copy is used."""
    where, wanted = {"repo_type": "dataset", "revision": revision}, f"{file} of {repo_id}"
    with suppress(*FAILURES):  # the download reports those, or finds the file in the cache
        size = hub.get_hf_file_metadata(hub.hf_hub_url(repo_id, file, **where)).size or 0
        if size > MAX_SMALL_FILE:
            raise LimitError(
                f"{wanted} has {human_size(size)}, and the limit is {human_size(MAX_SMALL_FILE)}.",
                "Give a smaller file. A megabyte of text is enough for any model.",
            )
    try:
        with disable_progress_bars():
            download = partial(hub.hf_hub_download, repo_id, file, **where)
            return Path(Retrier(reporter).run(download, wanted))
    except errors.RemoteEntryNotFoundError as error:
        raise NotFoundError(f"The dataset {repo_id} has no file {file}.") from error
    except FAILURES as error:
        raise explain(error, f"datasets/{repo_id}", revision, wanted) from error
