"""A random walk over two tabs and a server that dies. No finished message may be lost."""

import random

import pytest
from playwright.sync_api import expect

from tests.support.browser import FINISHED

from .killable import KillableServer

# A reply may end between a look and a click, so one script does both.
_CLICK = """([selector, text, chance]) => {
    const all = [...document.querySelectorAll(selector)].filter(
        (node) => node.textContent.includes(text) && node.ariaDisabled !== "true"
            && node.checkVisibility({ visibilityProperty: true }));
    all[Math.floor(chance * all.length)]?.click();
    return all.length > 0;
}"""
_FINISHED_MESSAGES = """() => [...document.querySelectorAll("article")]
    .filter((node) => node.matches(".user:not(:has(textarea)), :has(.note)"))
    .map((node) => [node.dataset.id, node.querySelector(".body").textContent,
                    node.querySelector(".note")?.textContent ?? ""])"""


def finished_in(tab):
    """Each message that is no longer being written. Only its letters and digits are compared."""
    return {
        id: (letters(text.replace("```py", "").replace("Copy", "")), note)
        for id, text, note in tab.page.evaluate(_FINISHED_MESSAGES)
        if "Not finished" not in note
    }


def letters(text):
    return "".join(filter(str.isalnum, text))


def all_branches(tab, depth=0):
    """Visit every branch from a depth on, with the arrows, and return all that was shown."""
    forks = tab.messages.evaluate_all("all => all.map(node => !!node.querySelector('.branches'))")
    if True not in forks[depth:]:
        return finished_in(tab)
    fork, found = forks.index(True, depth), {}

    def move(name):
        arrow = tab.messages.nth(fork).get_by_label(name)
        return arrow.evaluate("arrow => arrow.ariaDisabled !== 'true' && !arrow.click()")

    while move("Previous branch"):
        pass
    while True:
        found |= all_branches(tab, fork + 1)
        if not move("Next branch"):
            return found


class Walk:
    def __init__(self, seed, server, model):
        self.random, self.server, self.model = random.Random(seed), server, model
        self.is_up, self.questions = True, 0

    def click(self, tab, selector, text=""):
        return tab.page.evaluate(_CLICK, [selector, text, self.random.random()])

    def question(self):
        self.questions += 1
        return f"Question {self.questions} {self.random.choice('..#')}"

    def send(self, tab):
        tab.box.fill(self.question())
        tab.box.press("Enter")

    def stop(self, tab):
        tab.page.keyboard.press("Escape")

    def retry(self, tab):
        self.click(tab, "article button", "Retry")

    def edit(self, tab):
        if self.click(tab, "article button", "Edit"):
            question = self.question()
            tab.page.get_by_label("Edited message").evaluate_all(
                """(editors, text) => editors.forEach((editor) => {
                    editor.value = text;
                    editor.dispatchEvent(new Event("input", { bubbles: true }));
                })""",
                question,
            )
            self.click(tab, "article button", "Send again")
            self.click(tab, "article button", "Cancel")

    def turn(self, tab):
        self.click(tab, ".branches button")

    def switch(self, tab):
        self.click(tab, ".opener" if self.random.random() < 0.8 else "#new")

    def wait(self, tab):
        expect(tab.button("Send")).to_be_visible()

    def reload(self, tab):
        if self.is_up:
            tab.reload()

    def kill_or_start(self, _):
        self.server.kill() if self.is_up else self.server.start(self.model)
        self.is_up = not self.is_up

    def steps(self, count):
        """Yield actions. The server is down for five of every forty."""
        weights = {self.send: 6, self.wait: 5, self.retry: 3, self.edit: 2, self.switch: 2}
        weights |= {self.stop: 2, self.turn: 1, self.reload: 1}
        for step in range(count):
            if step % 40 in (24, 29):
                yield self.kill_or_start
            yield from self.random.choices(list(weights), list(weights.values()))


@pytest.mark.parametrize(
    ("seed", "count"),
    [(0, 60), *(pytest.param(seed, 400, marks=pytest.mark.exhaustive) for seed in (1, 2))],
)
def test_no_finished_message_is_lost(visit, models, seed, count):
    with KillableServer(models.sun) as server:
        tabs = [first := visit(server), visit(server)]
        first.ask("Hello")
        tabs[1].press("Hello")
        walk, seen = Walk(seed, server, models.sun), {}
        for act in walk.steps(count):
            act(walk.random.choice(tabs))
            for tab in tabs:
                for id, message in finished_in(tab).items():
                    assert seen.setdefault(id, message) == message

        tabs[1].page.close()
        last, kept = first, {}
        last.reload()
        for title in last.titles.all():
            is_draft = title.text_content().startswith("Draft")
            title.click()
            if not is_draft:
                expect(last.messages.first).to_be_visible()
            while walk.click(last, "article button", "Cancel"):
                pass
            kept |= all_branches(last)
    assert {id: kept.get(id) for id in seen} == seen
    assert sum(FINISHED in note for _, note in seen.values()) >= count / 15
