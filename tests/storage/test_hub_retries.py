"""Every kind of request to the Hub meets every kind of fault."""

import errno
import itertools
import shutil
import time
from email.utils import formatdate

import huggingface_hub
import pytest
from huggingface_hub import file_download

from glmtool.library.resolve import open_source
from glmtool.report import (
    DiskError,
    HubError,
)
from tests.support.cases import covering

from .conftest import REPO

REQUESTS = ["commit", "tree", "head", "download", "range"]
WEIGHTS = "model.safetensors"


@pytest.fixture
def read(hub, reporter, monkeypatch):
    """Makes one request of each kind, and returns the bytes that they bring."""
    monkeypatch.setattr(time, "sleep", hub.waits.append)  # huggingface_hub's own waits

    def run():
        source = open_source(REPO, None, reporter)
        return source.read_bytes("config.json"), source.read_range(WEIGHTS, 0, 100)

    return run


def expected(folder):
    return (folder / "config.json").read_bytes(), (folder / WEIGHTS).read_bytes()[:100]


@pytest.mark.parametrize("fault", [429, 500, "drop", "cut", "short", "html"])
def test_one_fault_on_every_request_is_retried(hub, read, checkpoint, fault):
    # The answer to a HEAD has no body to cut.
    faulty = [kind for kind in REQUESTS if kind != "head" or fault not in ("cut", "short")]
    hub.faults.update({kind: iter([fault]) for kind in faulty})
    assert read() == expected(checkpoint)
    assert not [kind for kind in faulty if next(hub.faults[kind], None)]


ASKED = [({"Retry-After": 7}, 7), ({"RateLimit": '"resolvers";r=0;t=42'}, 42)]
LASTING = [(500, "500", 4), ("html", "HTML", 4), (402, "402", 0)]


@pytest.mark.parametrize(("kind", "asked"), covering(REQUESTS, ASKED))
def test_it_waits_as_long_as_the_server_asks(hub, read, reporter, kind, asked):
    headers, seconds = asked
    hub.faults[kind], hub.fault_headers = iter([429]), headers
    read()
    assert hub.waits == [seconds]
    assert f"again in {seconds} s, after 429" in reporter.notices[0]


@pytest.mark.parametrize(
    ("after", "least", "most"),
    [
        (lambda: formatdate(time.time() + 300, usegmt=True), 100, 300),
        (lambda: "9" * 400, 600, 600),
        (lambda: "soon", 0.25, 0.32),
    ],
)
def test_other_forms_of_retry_after(hub, read, after, least, most):
    hub.faults["commit"], hub.fault_headers = iter([503]), {"Retry-After": after()}
    read()
    assert least <= hub.waits[0] <= most


@pytest.mark.parametrize(("kind", "lasting"), covering(REQUESTS, LASTING))
def test_a_lasting_failure_is_named_as_the_hubs(hub, read, kind, lasting):
    fault, named, waits = lasting
    hub.faults[kind] = itertools.repeat(fault)
    with pytest.raises(HubError, match=rf"\b{named}\b"):
        read()
    assert len(hub.waits) == waits


@pytest.mark.parametrize("kind", ["commit", "tree", "download"])
def test_a_body_that_is_always_short_is_named_as_the_hubs(hub, read, kind):
    hub.faults[kind] = itertools.repeat("short")
    with pytest.raises(HubError, match="HF_HUB_DISABLE_XET"):
        read()


@pytest.mark.parametrize(
    ("failure", "error", "named", "waits"),
    [
        (RuntimeError("CAS service error"), HubError, "CAS service.*HF_HUB_DISABLE_XET", 4),
        (ConnectionError("Network error"), HubError, "Network error.*HF_HUB_DISABLE_XET", 4),
        (OSError(errno.ENOSPC, "No space left"), DiskError, "No space left.*HF_HOME", 0),
    ],
)
def test_a_failure_of_xet_or_of_the_disk(hub, read, monkeypatch, failure, error, named, waits):
    def transfer(*arguments, **options):
        raise failure

    monkeypatch.setattr(file_download, "http_get", transfer)
    with pytest.raises(error, match=named):
        read()
    assert len(hub.waits) == waits


@pytest.mark.parametrize("fault", [429, "drop"])
def test_the_cache_stands_in_only_for_a_lasting_failure(
    hub, read, checkpoint, reporter, tmp_path, fault
):
    read()
    newer = shutil.copytree(checkpoint, tmp_path / "newer")
    hub.repositories[REPO] = {"old": checkpoint, "main": newer}
    (newer / "config.json").write_text("{}")
    hub.faults["commit"] = itertools.repeat(fault)
    assert read() == expected(checkpoint)
    assert "Using the cached commit" in reporter.notices[-1]
    hub.faults["commit"] = iter([fault])
    assert read() == expected(newer)


def test_other_users_of_huggingface_hub_get_its_own_errors(hub, read):
    read()
    hub.faults["commit"] = iter([500])
    with pytest.raises(huggingface_hub.errors.HfHubHTTPError):
        huggingface_hub.HfApi().model_info(REPO)
