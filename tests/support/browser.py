"""The machine's own browser, driven by Playwright, and one tab of the page as its user sees it."""

import os
import shutil
from contextlib import closing, contextmanager
from tempfile import TemporaryDirectory

import pytest
from playwright.sync_api import expect, sync_playwright

IS_FIREFOX = os.environ.get("GLMTOOL_TEST_BROWSER") == "firefox"
_CHROMIUMS = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
_FIREFOXES = ("firefox-esr", "firefox")
FINISHED = "tokens cached"
expect.set_options(timeout=20_000)


@contextmanager
def launched(downloads=None):
    names = _FIREFOXES if IS_FIREFOX else _CHROMIUMS
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip(f"None of {', '.join(names)} is on PATH")
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        # Firefox hangs without a folder for its settings, and the user's own is not for tests.
        options = {"executable_path": program, "env": os.environ | {"XDG_CONFIG_HOME": folder}}
        options["downloads_path"] = downloads
        if IS_FIREFOX:  # this channel speaks WebDriver BiDi, and so needs no patched build
            browser = playwright.firefox.launch(channel="moz-firefox", **options)
        else:
            browser = playwright.chromium.launch(**options)
        with closing(browser):
            yield browser


class Tab:
    def __init__(self, page):
        self.page = page
        self.box = page.get_by_label("Message", exact=True)
        self.chooser = page.get_by_label("Model", exact=True)
        self.messages = page.locator("article")
        self.reply = page.locator("article.assistant").last
        self.titles = page.locator("#conversations .opener")
        self.faults = page.get_by_role("alert")
        self.notices = page.locator("#notices")

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True).last

    def press(self, name, within=None):
        self.button(name, within).click()

    def send(self, text):
        """Return the reply, which may not have begun."""
        expect(self.button("Send")).to_be_enabled()
        self.box.fill(text)
        self.box.press("Enter")
        expect(self.box).to_have_value("")
        return self.reply

    def ask(self, text):
        expect(self.send(text)).to_contain_text(FINISHED)
        return self.reply

    def edit(self, message, text):
        self.press("Edit", message)
        self.page.get_by_label("Edited message").fill(text)
        self.press("Send again")

    def configure(self, label, text):
        self.press("Settings")
        self.page.get_by_label(label).fill(text)
        self.press("Done")

    def attach(self, *paths):
        self.page.locator("#files").set_input_files(paths)

    def load(self, *paths):
        self.page.locator("#saved-files").set_input_files(paths)

    def go(self, view):
        self.page.get_by_role("link", name=view).click()
        return self.page.locator(f"#{view.lower()}-view")

    def reload(self):
        self.page.reload()
        expect(self.box).to_be_enabled()

    def shows(self, *texts):
        expect(self.messages).to_have_count(len(texts))
        expect(self.messages).to_contain_text(texts)

    def focused(self):
        return self.page.locator(":focus")
