"""The machine's own Chromium, driven by Playwright."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

_NAMES = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")


@contextmanager
def chromium():
    if not (program := next(filter(None, map(shutil.which, _NAMES)), None)):
        pytest.skip("Chromium is not on PATH, and CHROMIUM does not name it")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
