"""The page, in a real browser and against a real server."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support import dialects
from tests.support.browser import chromium
from tests.support.clients import HTTP, command
from tests.support.seeing import noise

HOSTILE = (
    "<script>window.ran = 1</script>¦ <img src=x onerror='window.ran = 1'>"
    "¦ [link](javascript:window.ran=1)¦ ![picture](http://127.0.0.1:9/seen.png)"
)
ASKED = "¦<|assistant|>¦<think>"
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The first answers with code. After ? it calls, after ! it never ends, after $ it attacks."""
    folder, own = tmp_path_factory.mktemp("page"), dialects.DIALECTS["own"]
    then = {
        f"?{ASKED}": own.calling.replace("Hm¦ so", "Call"),
        f"!{ASKED}": "</think>¦Endless¦ z",
        " z": " z",
        f"${ASKED}": f"<b>Plot</b>¦</think>¦{HOSTILE}¦<|user|>",
        f"y{ASKED}": "</think>¦It is dry.¦<|user|>",
    }
    answer = "Hm¦ so¦</think>¦**Sunny**¦\n\n```py\n¦print(1 < 2)¦\n```¦<|user|>"
    first = dialects.speaker(folder / "a", own, answer, then, context=1 << 20)
    second = dialects.speaker(folder / "b", own, "</think>¦Rain¦<|user|>", context=1 << 20)
    return [first.rename(folder / "sun.gguf"), second.rename(folder / "rain.gguf")]


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Each test also proves that the page raised no error, and asked no other server."""
    contexts, faults = [], []

    def open_page(client, **options):
        url = str(client.base_url.join("/"))
        permissions = ["clipboard-read", "clipboard-write"]
        contexts.append(browser.new_context(permissions=permissions, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda asked: asked.url.startswith(url) or faults.append(asked.url))
        page.goto(url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults


def send(page, text):
    expect(page.get_by_label("Message", exact=True)).to_be_focused()
    expect(page.get_by_role("button", name="Send", exact=True)).to_be_visible()
    page.keyboard.type(text)
    page.keyboard.press("Enter")
    return page.locator("article.assistant").last


def press(within, name):
    within.get_by_role("button", name=name, exact=True).last.click()


def test_a_conversation_is_rendered_retried_edited_and_kept(serving, models, visit):
    page = visit(serving(models, context=4096))
    reply = send(page, "Hello")
    expect(reply.locator("strong")).to_have_text("Sunny")
    expect(reply).to_contain_text(re.compile(r"sun · \d+ tokens, [\d.]+/s · 0 of \d+ prompt"))
    expect(reply.get_by_text("Hm so")).to_be_hidden()
    reply.get_by_text("Thought").press("Enter")
    expect(reply.get_by_text("Hm so")).to_be_visible()
    press(reply.locator(".code"), "Copy")
    assert page.evaluate("navigator.clipboard.readText()") == "print(1 < 2)"

    page.get_by_label("Model", exact=True).select_option("rain")
    press(page, "Retry")
    expect(reply).to_contain_text(re.compile("Rain.*tokens cached", re.DOTALL))
    press(page, "Edit")
    page.get_by_label("Edited message").fill("Hello again")
    press(page, "Send again")
    expect(reply).to_contain_text(re.compile(r"[1-9]\d* of \d+ prompt tokens cached"))

    page.reload()
    expect(page.locator("article")).to_contain_text(["Hello again", "Rain"])
    expect(page.get_by_label("Model", exact=True)).to_have_value("rain")
    press(page, "New conversation")
    expect(page.locator("article")).to_have_count(0)
    press(page, "Hello again")
    expect(page.locator("article")).to_have_count(2)
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Delete Hello again")
    expect(page.locator("#conversations li")).to_have_count(0)


def test_a_models_text_is_never_markup(serving, models, visit):
    page = visit(serving(models[0], context=4096))
    reply = send(page, "<i>Do</i> it $")
    expect(reply.locator(".answer p")).to_contain_text("<script>window.ran = 1</script> <img")
    expect(reply).to_contain_text("tokens cached")
    assert not page.locator("body :is(script, img, b, i, a[href^=javascript])").count()
    assert page.evaluate("window.ran") is None


def test_a_call_is_shown_and_takes_its_result(serving, models, visit):
    page = visit(serving(models[0], context=4096))
    press(page, "Settings")
    page.get_by_label("Tools").fill("[oops")
    press(page, "Done")
    page.get_by_label("Tools").fill(json.dumps([dialects.WEATHER]))
    press(page, "Done")
    page.get_by_label("Message", exact=True).focus()
    expect(send(page, "Rain?").locator(".call")).to_have_text("Calls weathercityParisdays2")
    page.get_by_label("What weather returns").fill("Dry")
    press(page, "Send results")
    expect(page.locator("article").last).to_contain_text("It is dry.")


def test_an_image_reaches_the_model(serving, seer, visit, prompts):
    page = visit(serving(seer("4.5v").path, context=4096, max_tokens=1))
    noise(0).save("noise.png")
    with page.expect_file_chooser() as choosing:
        press(page, "Attach image")
    choosing.value.set_files("noise.png")
    expect(page.get_by_alt_text("An image to send")).to_be_visible()
    page.get_by_label("Message", exact=True).focus()
    expect(send(page, "Hello")).to_contain_text("tokens cached")
    expect(page.get_by_alt_text("An attached image")).to_be_visible()
    assert sum(id < 0 for id in prompts[-1]) == 20


def test_a_reply_is_stopped_and_one_that_loses_its_server_is_kept(models, visit):
    with command(models[0], "-c", 500_000, "--no-loop-guard") as (server, client):
        page = visit(client)
        expect(reply := send(page, "Go!")).to_contain_text("Endless z z")
        page.keyboard.press("Escape")
        expect(reply).to_contain_text("Stopped.")
        send(page, "More!")
        expect(page.locator("article")).to_have_count(4)
        expect(reply).to_contain_text("Endless z z")
        server.kill()
        expect(reply.get_by_role("alert")).to_contain_text("went away")
        expect(reply).to_contain_text("Endless z z")
        press(page, "Retry")
        expect(reply.get_by_role("alert")).to_contain_text("cannot be reached")
        expect(reply).to_contain_text("Endless z z")


def test_a_loop_is_shown_under_its_reply_and_in_the_status(serving, models, visit):
    page = visit(serving(models[0], context=4096))
    expect(send(page, "Go!")).to_contain_text("steered out of a loop")
    page.get_by_role("link", name="Status").press("Enter")
    expect(page.locator("main section:visible")).to_contain_text("steered out of a loop")


def test_the_key_is_asked_for_and_the_status_explains_a_miss(serving, models, visit):
    client = serving(models, context=4096, api_key="secret")
    for path in ("/status", "/metrics", "/page/markdown", "/page/agents"):
        assert HTTP.get(client.base_url.join(path)).status_code == 401
    page = visit(client, viewport={"width": 360, "height": 640}, color_scheme="dark")
    for key in ("wrong", "secret"):
        page.get_by_role("textbox", name="API key").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_text("was refused")).to_be_visible(visible=key == "wrong")
    expect(send(page, "Hello")).to_contain_text("tokens cached")
    press(page, "Conversations")
    press(page, "New conversation")
    expect(send(page, "Goodbye")).to_contain_text("tokens cached")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(22, 24, 29)"
    for view, text in {
        "Status": "It differed from the cache in messages[0] (user)",
        "Agents": "export ANTHROPIC_MODEL=sun",
        "Chat": "Goodbye",
    }.items():
        page.get_by_role("link", name=view).press("Enter")
        expect(page.locator("main section:visible")).to_contain_text(text)
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_page_can_be_left_out(serving, models):
    client = serving(models, page=False)
    assert HTTP.get(client.base_url.join("/")).status_code == 404
