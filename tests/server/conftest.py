import queue
import threading
from contextlib import ExitStack

import openai
import pytest

from glmtool.server import serve
from tests.support import dialects


def _run(path, news, **options):
    try:
        serve(path, port=0, on_ready=news.put, **{"threads": 1, **options})
    except Exception as error:
        news.put(error)


@pytest.fixture
def serving(reporter):
    """serving(path) is the official client, pointed at a server on loopback."""
    with ExitStack() as stack:

        def start(path, **options):
            news, stop = queue.SimpleQueue(), threading.Event()
            options |= {"stop": stop, "reporter": reporter}
            thread = threading.Thread(target=_run, args=(path, news), kwargs=options)
            thread.start()
            stack.callback(thread.join)
            stack.callback(stop.set)
            if isinstance(url := news.get(timeout=60), Exception):
                raise url
            key = options.get("api_key", "none")
            client = openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, timeout=60)
            return stack.enter_context(client)

        yield start


@pytest.fixture
def speaking(serving, tmp_path):
    def start(name, reply, then=None, **options):
        dialect = dialects.DIALECTS[name]
        path = dialects.speaker(tmp_path / "speaker", dialect, reply, then, context=1 << 20)
        return serving(path, **{"context": 8192, **options})

    return start
