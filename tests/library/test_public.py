"""`glmtool.library`, as a program uses it."""

import json

import pytest

from glmtool import library
from glmtool.library.servers import ServerRecord, recorded
from glmtool.report import BusyError, NotFoundError, to_json

from .conftest import QUANTS


def test_a_model_is_pulled_listed_and_removed(hub, glmtool, reporter):
    wanted = f"{QUANTS}:Q8_0"
    assert library.pull(wanted, vision=False, dry_run=True) == wanted
    assert not library.list_models().models
    assert library.pull(wanted, vision=False) == wanted
    contents = library.list_models()
    (model,) = contents.models
    assert (model.name, len(model.files), model.state) == (wanted, 2, "ok")
    assert json.loads(to_json(contents)) == json.loads(glmtool("list", "--json").stdout)

    with pytest.raises(NotFoundError):
        library.remove([wanted, "another"])
    serving = ServerRecord(url="http://127.0.0.1:1", files=[str(model.files[0].resolve())])
    with recorded(serving), pytest.raises(BusyError):
        library.remove(wanted)
    assert library.list_models() == contents
    library.remove(wanted, reporter=reporter)
    assert not library.list_models().models and not model.files[0].exists()
    assert wanted in reporter.notices[0]


def test_fit_takes_a_path(tiny):
    (row,) = library.fit(tiny.path, context=128).models
    assert (row.fits, row.context, row.size) == (True, 128, tiny.path.stat().st_size)


def test_only_the_public_names_are_given():
    assert not hasattr(library, "converting")
