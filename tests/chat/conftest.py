from contextlib import ExitStack

import pytest

from glmtool.chat import Chat
from tests.support import dialects


@pytest.fixture
def speaking(tmp_path):
    """speaking(dialect, reply, then) is a Chat with a model that has that script."""
    with ExitStack() as stack:

        def load(name, reply, then=None, **options):
            path = dialects.speaker(tmp_path / "speaker", dialects.DIALECTS[name], reply, then)
            return stack.enter_context(Chat(path, context=8192, threads=1, **options))

        yield load
