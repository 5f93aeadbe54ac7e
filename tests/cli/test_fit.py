"""glmtool fit, for a file and with no name. test_library.py has repositories."""

from pathlib import Path

import pytest

from glmtool.engine.capacity import Capacity
from glmtool.engine.speed import typical_bandwidths
from glmtool.library import fitting
from glmtool.library.known import known_models
from glmtool.report import DamagedError, NotFoundError, OptionError
from glmtool.storage.disk import bandwidth
from tests.support.footprints import GB, gpus


@pytest.fixture
def fit(monkeypatch, reporter):
    """Runs on a machine of this much free memory, with typical bandwidths."""

    def run(name, main, *cards, context=None):
        monkeypatch.setattr(fitting, "capacity", lambda _: Capacity(gpus(*cards), main))
        monkeypatch.setattr(fitting, "measure_bandwidths", lambda m, *_: typical_bandwidths(m))
        return {row.name: row for row in fitting.fit_models(name, context, None, reporter).models}

    return run


def test_with_no_name_each_glm_has_a_row_and_only_a_gpu_gives_estimates(fit, monkeypatch):
    monkeypatch.delattr(fitting, "open_offer")
    laptop, desktop = fit(None, 8 * GB), fit(None, 60 * GB, 24 * GB)
    assert list(laptop) == list(known_models())
    assert laptop["glm-4.7-flash"].on_disk and not laptop["glm-4-32b"].fits
    assert desktop["glm-4.7-flash"].is_estimate and not laptop["glm-4.7-flash"].is_estimate
    assert desktop["glm-4.5-air"].is_chosen and not desktop["glm-5.3"].is_chosen


def test_a_context_that_does_not_fit_gives_the_largest_that_does(fit, speaker):
    (row,) = fit(str(speaker.path), 10**8, context=1 << 20).values()
    assert (row.fits, row.tokens_per_second) == (False, None)
    assert fit(row.name, 10**8, context=row.largest_context)[row.name].fits


@pytest.mark.parametrize(
    ("name", "context", "error"),
    [
        ("cut.gguf", None, DamagedError),
        ("out/absent.gguf", None, NotFoundError),
        ("glm-4.7-flsh", None, NotFoundError),
        (None, -1, OptionError),
    ],
)
def test_bad_input_is_refused(fit, speaker, name, context, error):
    Path("cut.gguf").write_bytes(speaker.path.read_bytes()[:-100])
    with pytest.raises(error):
        fit(name, GB, context=context)


@pytest.mark.exhaustive
def test_a_file_gets_a_row_of_the_table(glmtool, speaker):
    *_, heading, row = glmtool("fit", speaker.path).stdout.splitlines()
    assert heading.endswith("TOKENS/S") and row.startswith(str(speaker.path))
    assert float(row.split()[-1]) > 0


def test_measuring_a_disk_leaves_it_as_it_was(monkeypatch, tmp_path):
    monkeypatch.setattr(bandwidth, "_SCRATCH", 2 << 20)
    (own := tmp_path / "model.gguf").write_bytes(bytes(3 << 20))
    before = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    assert bandwidth.disk_bandwidth(own) > 0 and bandwidth.disk_bandwidth(tmp_path / "to/be") > 0
    assert {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()} == before
