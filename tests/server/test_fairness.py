"""One client cannot fill the queue, or hold the others up."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from glmtool.markup.templates import sandbox
from glmtool.server import admission
from tests.support.clients import HTTP, status, until
from tests.support.conversations import QUESTION
from tests.support.words import says

from .test_lifecycle import connect, head, read_until, send

ENDLESS = [{"role": "user", "content": "Go!"}]


def test_a_client_leaves_room_in_the_queue_and_another_goes_next(serving, words):
    client = serving(words["red"].path, context=1 << 20, parallel=1, max_queue=8)
    with ThreadPoolExecutor(1) as other, ExitStack() as stack:
        greedy = []
        for _ in range(8):
            greedy.append(stack.enter_context(send(client.base_url, messages=ENDLESS, stream=True)))
            answer = read_until(greedy[-1], b"\r\n")
            assert (b" 429 " in answer) == (len(greedy) == 8)
        waiting = other.submit(says, client, "red")
        until(lambda: status(client)["models"][0]["waiting"] == 7)
        greedy[0].close()
        assert waiting.result() == "red"  # though the six that came before it would never end


def test_a_client_leaves_room_for_others_uploads(serving, words):
    client = serving(words["red"].path, context=512, parallel=1, max_queue=4, max_body_size=1000)
    with ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(connect(client.base_url, head(1000) + b" " * 999))
        assert says(client, "red") == "red"
        with connect(client.base_url, head(1000) + b" " * 999) as fifth:
            assert b" 429 " in read_until(fifth, b"\r\n")


def test_large_bodies_hold_up_no_other_request(serving, words, monkeypatch):
    client, held, release = serving(words["red"].path, context=512), [], threading.Event()
    render = sandbox.render

    def slowly(source, variables):
        if len(str(variables["messages"])) > admission.LARGE_BODY:
            with sandbox.worker._taken():
                held.append(source)
                release.wait(60)
        return render(source, variables)

    def post(*messages):
        return HTTP.post(client.base_url.join("chat/completions"), json={"messages": messages})

    monkeypatch.setattr(sandbox, "render", slowly)
    large = {"role": "user", "content": "x " * admission.LARGE_BODY}
    with ThreadPoolExecutor(5) as greedy:
        try:
            waiting = [greedy.submit(post, large) for _ in range(5)]
            until(lambda: held)
            assert says(client, "red") == "red" and post(QUESTION).status_code == 200
            assert len(held) == 1 and not any(each.done() for each in waiting)
        finally:
            release.set()
        assert {each.result().status_code for each in waiting} == {400}
