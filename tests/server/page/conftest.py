"""The page is tested in a real browser, against a real server. The tests share one of each."""

import math
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from glmtool.chat import Sampling
from glmtool.engine import Engine
from tests.conftest import Recorder
from tests.support import dialects
from tests.support.browser import Tab, launched
from tests.support.clients import served

from .scripts import ANSWER, THEN

_CLEAR = """() => new Promise((resolve) => {
    localStorage.clear();
    sessionStorage.clear();
    indexedDB.deleteDatabase("glmtool").onsuccess = () => resolve();
})"""


@pytest.fixture(scope="package")
def models(tmp_path_factory):
    folder, own = tmp_path_factory.mktemp("page"), dialects.DIALECTS["own"]
    sun = dialects.speaker(folder / "sun", own, ANSWER, THEN, context=1 << 20)
    rain = dialects.speaker(folder / "rain", own, "</think>¦Rain¦<|user|>", context=1 << 20)
    return SimpleNamespace(
        sun=sun.rename(folder / "sun.gguf"), rain=rain.rename(folder / "rain.gguf")
    )


@pytest.fixture(scope="package")
def client(models):
    # With no drafts and no guard to hold text back, each step sends one token.
    options = {"context": 2048, "lookup": False, "sampling": Sampling(loop_guard=False)}
    with served([models.sun, models.rain], Recorder(), **options) as client:
        yield client


@pytest.fixture(scope="package")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="package")
def profile(downloads):
    """Its tabs are used again, since a new one costs more than most tests."""
    with launched(downloads) as browser:
        yield browser.new_context()


@pytest.fixture
def visit(profile):
    """visit(client) opens a tab. A test's first finds nothing stored, unless `before` stores it.

    Each test also proves that the page raised no error, broke no rule of its content security
    policy, and asked no other server.
    """
    used, faults = [], []

    def open_tab(client, before=None, size=(1000, 640)):
        url = str(client.base_url.join("/"))
        own = (url, "data:", "blob:")
        page = (
            next((each for each in profile.pages if each not in used), None) or profile.new_page()
        )
        page.bring_to_front()  # in Firefox, nothing in another window has the focus
        page.set_viewport_size(dict(zip(("width", "height"), size, strict=True)))
        page.goto(f"{url}page/icon.svg")  # of the same origin, and with no script
        page.evaluate("sessionStorage.clear()" if used else _CLEAR)
        used.append(page)
        if before:
            before(page)
        for event, listener in {
            "pageerror": lambda error: faults.append(error),
            "console": lambda line: "Security" in line.text and faults.append(line.text),
            "request": lambda asked: asked.url.startswith(own) or faults.append(asked.url),
        }.items():
            page.on(event, listener)
            listening.callback(page.remove_listener, event, listener)
        page.goto(url)
        expect((tab := Tab(page)).box).to_be_enabled()
        return tab

    with ExitStack() as listening:
        yield open_tab
    for page in profile.pages:
        page.goto("about:blank")
    assert not faults


@pytest.fixture
def tab(visit, client):
    """A tab in which the model is sun."""
    tab = visit(client)
    tab.chooser.select_option("sun")
    return tab


@pytest.fixture
def allow(monkeypatch):
    """After allow(n), the server's models take n more steps and then wait. allow() frees them."""
    left, step = math.inf, Engine.step

    def paced(engine):
        nonlocal left
        if left <= 0:
            time.sleep(0.01)
            return []
        if not (left := left - 1):
            time.sleep(0.1)  # the server gathers tokens that come quickly, until a later one
        return step(engine)

    def allow(steps=math.inf):
        nonlocal left
        left = steps

    monkeypatch.setattr(Engine, "step", paced)
    yield allow
    allow()
