"""A reply belongs to its conversation, and is shown as the model meant it."""

import re

from playwright.sync_api import expect

from tests.support.browser import FINISHED

from .scripts import LINES

_FROM_THE_END = "list => list.scrollHeight - list.scrollTop - list.clientHeight"
_TWO_FRAMES = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def test_a_reply_is_rendered_as_the_model_meant_it(tab):
    reply = tab.ask("Hello")
    expect(reply.locator("strong")).to_have_text("Sunny")
    expect(reply).to_contain_text(re.compile(r"sun · \d+ tokens, [\d.]+/s · \d+ of \d+ prompt"))
    expect(reply.get_by_text("Hm so")).to_be_hidden()
    reply.get_by_text("Thought").press("Enter")
    expect(reply.get_by_text("Hm so")).to_be_visible()
    colour = "node => getComputedStyle(node).color"
    assert reply.get_by_text("print").evaluate(colour) != reply.locator("pre").evaluate(colour)
    tab.press("Copy", reply.locator(".code"))
    expect(tab.focused()).to_have_text("Copied")
    tab.box.press("Control+v")
    expect(tab.box).to_have_value("print(1 < 2)")

    expect(tab.ask("Mark it up %").locator("strong")).to_have_text("注意：")
    expect(reply.locator("p")).to_have_text("注意：这是重点。 2*3*4 __init__.py")
    a, b, x, *_, y = (each.bounding_box() for each in reply.locator("mi").all())
    assert a["y"] + a["height"] <= b["y"]
    assert abs(x["x"] + x["width"] - y["x"] - y["width"]) < 3  # the rows are aligned at =

    expect(tab.ask("<i>Do</i> it $").locator("p")).to_contain_text(
        "<script>window.ran = 1</script>"
    )
    assert not tab.page.locator("body :is(script, img, b, i, a[href^=javascript])").count()
    assert tab.page.evaluate("window.ran") is None


def test_a_reply_goes_on_while_the_user_looks_elsewhere(tab, allow):
    allow(8)
    expect(tab.send("Tell #")).to_contain_text("Line 3")
    tab.press("New conversation")
    expect(tab.titles).to_have_text(["Tell #Writing…"])
    tab.send("Hello")
    tab.go("Status")
    allow()
    expect(tab.titles).to_have_text(["Hello", "Tell #"])
    tab.press("Tell #")
    tab.shows("Tell #", re.compile(f"Line 0.*The end.*{FINISHED}", re.DOTALL))


def test_a_growing_reply_keeps_the_selection_and_the_scroll_position(tab, allow):
    scroller, paragraphs = tab.page.locator("#messages"), tab.reply.locator("p")

    def grow(steps):
        before = paragraphs.count()
        allow(steps)
        expect(paragraphs).to_have_count(before + steps)
        tab.page.evaluate(_TWO_FRAMES)

    allow(1)
    expect(tab.send("Tell #")).to_contain_text("Waiting")
    grow(30)
    assert scroller.evaluate("list => list.scrollTop") > 100
    assert scroller.evaluate(_FROM_THE_END) < 2
    scroller.evaluate("list => (list.scrollTop = 100)")
    grow(5)
    assert scroller.evaluate("list => list.scrollTop") == 100
    scroller.evaluate("list => (list.scrollTop = list.scrollHeight)")
    tab.page.evaluate(_TWO_FRAMES)
    grow(5)
    assert scroller.evaluate(_FROM_THE_END) < 2

    paragraphs.last.select_text()
    top = scroller.evaluate("list => list.scrollTop")
    allow()
    expect(tab.reply).to_contain_text(FINISHED)
    expect(paragraphs).to_have_count(LINES + 1)
    assert tab.page.evaluate("getSelection().toString().trim()") == "Line 39 of it."
    assert scroller.evaluate("list => list.scrollTop") == top


def test_a_double_click_or_an_input_method_does_no_more_than_was_meant(tab, allow):
    def composing(key):
        for how in ({"isComposing": True}, {"keyCode": 229}):
            tab.box.dispatch_event("keydown", {"key": key, **how})

    allow(8)
    tab.box.fill("Tell #")
    composing("Enter")
    expect(tab.box).to_have_value("Tell #")
    tab.shows()
    tab.page.locator("#send").dblclick(delay=50)
    expect(tab.reply).to_contain_text("Line 3")
    composing("Escape")
    allow(8)
    expect(tab.reply).to_contain_text("Line 10")

    tab.box.fill("A draft")
    tab.page.locator("#send").dblclick(delay=50)
    tab.shows("Tell #", "sun · Stopped.")
    expect(tab.box).to_have_value("A draft")
    expect(tab.box).to_be_focused()
    allow()
    expect(tab.go("Status").locator("#recent tr").nth(1)).to_contain_text(re.compile("sun.*left"))


def test_a_full_context_offers_to_leave_out_old_turns(tab, spelled):
    tab.ask("Hello")
    tab.send("word " * 1500)
    expect(tab.faults).to_contain_text("too long for sun")
    tab.press("Leave out the oldest turn")
    expect(tab.faults).to_contain_text("This turn alone is too long")
    tab.send("Hi")
    tab.press("Leave out the oldest turn")
    tab.shows("Hello", "Sunny", "no longer sees the messages above", "Hi", FINISHED)
    expect(tab.faults).to_have_count(0)
    tab.reload()
    tab.ask("And now")
    assert "Hi" in spelled[-1] and "word" not in spelled[-1]
    tab.press("Put them back")
    tab.press("Retry")
    expect(tab.faults).to_contain_text("too long for sun")
    expect(tab.reply).to_contain_text(FINISHED)
    expect(tab.go("Status")).to_contain_text(re.compile("sunRefused.*too long"))


def test_a_loop_is_shown_under_its_reply_and_in_the_status(visit, serving, models):
    tab = visit(serving(models.sun, context=4096))
    expect(tab.send("Go!")).to_contain_text("steered out of a loop")
    expect(tab.go("Status")).to_contain_text("steered out of a loop")


def test_a_thumb_can_hit_everything_on_a_narrow_screen(visit, client):
    tab = visit(client, size=(360, 640))

    def check():
        small = tab.page.evaluate("""() =>
            [...document.querySelectorAll("button, select, textarea, summary, label, nav a")]
                .filter((node) => node.checkVisibility())
                .filter((node) => Math.min(node.offsetWidth, node.offsetHeight) < 44)
                .map((node) => node.outerHTML)""")
        assert not small
        assert tab.page.evaluate("document.documentElement.scrollWidth") == 360
        assert tab.page.evaluate("document.activeElement !== document.body")

    tab.chooser.select_option("sun")
    tab.ask("Hello")
    tab.press("Retry")
    expect(tab.reply).to_contain_text(re.compile(f"2/2.*{FINISHED}"))
    check()
    for name in ("Edit", "Cancel", "Settings", "Done", "Conversations", "Options for Hello"):
        tab.button(name).press("Enter")
        check()
    for name in ("Delete", "Undo"):
        tab.button(name).press("Enter")
        check()
    for view, text in {"Status": "Tokens/s", "Agents": "glmtool launch", "Chat": "Sunny"}.items():
        expect(tab.go(view)).to_contain_text(text)
        check()
