"""How long the page takes to open a conversation of 500 messages."""

import argparse
import json
import statistics
from pathlib import Path

from tests.support import dialects
from tests.support.browser import Tab, launched

from .measure import GLMTOOL, Target, running

_MESSAGES = 500
_PROSE = "A sentence of **ordinary** length, with `a_name` and $x^2$ in it. " * 4
_CODE = "```python\n" + "total = sum(number**2 for number in range(10))  # a comment\n" * 12 + "```"
# The page's own clock, from the start of the load until the frame after the last reply is rendered.
_WHEN_SHOWN = f"""window.shown = new Promise(function look(resolve) {{
    const last = document.querySelectorAll("article")[{_MESSAGES - 1}];
    const isShown = last?.querySelector(".code");
    requestAnimationFrame(() => (isShown ? resolve(performance.now()) : look(resolve)));
}})"""


def opening(options: argparse.Namespace, scratch: Path) -> list[Target]:
    own = dialects.DIALECTS["own"]
    model = dialects.speaker(scratch / "model", own, own.answering)
    messages = [
        {"role": "assistant", "content": f"{at}: {_PROSE}\n\n- One\n- Two\n\n{_CODE}\n\n{_PROSE}"}
        if at % 2
        else {"role": "user", "content": f"Question {at}, which takes about a line to ask?"}
        for at in range(_MESSAGES)
    ]
    saved = {"format": "glmtool-conversation", "version": 1, "messages": messages}
    (path := scratch / "long.json").write_text(json.dumps(saved))
    with running([GLMTOOL, "serve", model]) as (url, _), launched() as browser:
        tab, times = Tab(browser.new_page()), []
        tab.page.add_init_script(_WHEN_SHOWN)
        tab.page.goto(url)
        tab.box.click()
        tab.load(path)
        tab.page.evaluate("window.shown")
        for _ in range(options.runs):
            tab.page.reload()
            times.append(tab.page.evaluate("window.shown") / 1000)
            print(f"{_MESSAGES} messages, from a reload: {times[-1]:.2f} s")
    return [Target(f"page: opening {_MESSAGES} messages", statistics.median(times), "s", at_most=1)]
