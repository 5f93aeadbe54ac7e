"""The page is tested in a real browser, against a real server. The tests share one of each."""

import math
import time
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
def browser(downloads):
    with launched(downloads) as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """visit(client) opens a new profile, and visit(client, beside=tab) another tab of that one.

    Each test also proves that the page raised no error, broke no rule of its content security
    policy, and asked no other server.
    """
    contexts, faults = [], []

    def open_tab(client, beside=None, before=None, **options):
        url = str(client.base_url.join("/"))
        own = (url, "data:", "blob:")
        contexts.append(beside.page.context if beside else browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Security" in line.text and faults.append(line.text))
        page.on("request", lambda asked: asked.url.startswith(own) or faults.append(asked.url))
        if before:
            page.goto(f"{url}page/icon.svg")  # of the same origin, and with no script
            before(page)
        page.goto(url)
        expect((tab := Tab(page)).box).to_be_enabled()
        return tab

    yield open_tab
    for context in set(contexts):
        context.close()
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
