"""The page shows what the server knows, and stays current."""

import itertools
import re

from playwright.sync_api import expect

from glmtool.chat import Sampling
from glmtool.convert import cached_conversion
from glmtool.library.known import known_models
from glmtool.library.listing import find_model, library
from glmtool.library.removing import remove_model
from tests.support.browser import FINISHED
from tests.support.clients import HTTP
from tests.support.hub import as_the_hub

from .killable import KillableServer


def test_the_page_follows_the_library_from_empty(
    visit, serving, models, allow, tmp_path, monkeypatch
):
    with as_the_hub(monkeypatch, tmp_path / "home"):
        tab = visit(serving([], context=3072, lookup=False, sampling=Sampling(loop_guard=False)))
        welcome, options = tab.page.locator("#welcome"), tab.chooser.locator("option")
        expect(welcome.locator("td:first-child")).to_have_text(list(known_models()))
        expect(welcome.locator("pre")).to_contain_text("glmtool pull ")
        expect(tab.button("Send")).to_be_disabled()
        expect(tab.chooser.locator(":checked")).to_have_text("No model")

        cached_conversion(models.sun.with_suffix(""))
        expect(options).to_have_text(["sun:F16"])
        expect(welcome).not_to_contain_text("no model")
        agents = tab.go("Agents")
        expect(agents).to_contain_text('"context": 3072')
        expect(tab.go("Status").locator("#models")).to_contain_text("not loaded")

        tab.go("Chat")
        allow(8)
        expect(tab.send("Tell #")).to_contain_text("Line 0")
        cached_conversion(models.rain.with_suffix(""))
        remove_model(find_model("sun", library()))
        expect(tab.go("Status")).to_contain_text("sun:F16removed, and still in memory")
        allow()
        tab.go("Chat")
        expect(options).to_have_text(["sun:F16 (not on this server)", "rain:F16"])
        expect(tab.reply).to_contain_text(FINISHED)
        tab.press("Retry")
        expect(tab.faults).to_contain_text("sun:F16 is not on this server any more")
        tab.shows("Tell #", "The end.")
        tab.chooser.select_option("rain:F16")
        expect(tab.faults).to_have_count(0)
        expect(tab.ask("Hello")).to_contain_text("Rain")


def test_the_status_names_the_cause_of_a_miss_and_of_a_failed_load(
    visit, serving, models, tmp_path
):
    (cut := tmp_path / "cut.gguf").write_bytes(models.rain.read_bytes()[:-100])
    client = serving([models.sun, models.rain, cut], context=512, models_max=1, parallel=1)
    tab = visit(client)

    branches = itertools.count(2)

    def meanwhile(model, text):
        client.chat.completions.create(model=model, messages=[{"role": "user", "content": text}])

    def expect_cause(cause):
        tab.go("Chat")
        tab.press("Retry")
        expect(tab.reply).to_contain_text(re.compile(f"{next(branches)}/.*{FINISHED}"))
        expect(tab.go("Status").locator("#recent tr").nth(1)).to_contain_text(cause)

    tab.ask("A question that is long enough for its loss from the cache to be worth telling")
    expect_cause("Only the new tokens were read")
    meanwhile("sun", "x " * 245)
    expect_cause("pushed it out of the cache")
    meanwhile("rain", "Hello")
    expect_cause("unloaded")

    tab.go("Chat")
    tab.chooser.select_option("cut")
    tab.send("Hello")
    expect(tab.faults).to_contain_text("cut.gguf")
    status = tab.go("Status")
    expect(status.locator("#models tr").last).to_contain_text("cut.gguf")
    expect(status.locator("#recent")).to_contain_text(re.compile("cutFailed to load.*cut.gguf"))


def test_a_key_is_kept_as_asked_and_errors_go_when_the_server_is_back(visit, models):
    with KillableServer(models.sun, "--api-key", "secret") as server:
        for path in ("/status", "/page/markdown", "/page/agents", "/page/fit"):
            assert HTTP.get(server.base_url.join(path)).status_code == 401
        tab = visit(server)
        login = tab.page.get_by_role("dialog", name="API key")

        def log_in(key):
            login.get_by_role("textbox").fill(key)
            tab.page.keyboard.press("Enter")

        log_in("wrong")
        expect(login).to_contain_text("was refused", use_inner_text=True)
        log_in("secret")
        expect(login).to_be_hidden()
        tab.ask("Hello")
        tab.reload()
        expect(tab.go("Agents")).to_contain_text("Set GLMTOOL_API_KEY")
        other = visit(server)
        expect(other.page.get_by_role("dialog", name="API key")).to_be_visible()

        tab.press("Forget the key")
        login.get_by_label("Remember").check()
        log_in("secret")
        expect(other.page.get_by_role("dialog", name="API key")).to_be_hidden()
        other.page.goto("about:blank")

        tab.go("Chat")
        expect(tab.send("Go!")).to_contain_text("Endless z z")
        server.kill()
        expect(tab.notices).to_contain_text("went away")
        tab.press("Retry", tab.messages.nth(1))
        expect(tab.notices).to_contain_text("cannot be reached")
        server.start(models.sun)
        expect(tab.faults).to_have_count(0)
        expect(agents := tab.go("Agents")).to_contain_text("glmtool launch")
        expect(agents).not_to_contain_text("GLMTOOL_API_KEY")
        tab.go("Chat")
        tab.reload()
        tab.shows(
            "Hello", FINISHED, "Go!", re.compile("Endless z z.*sun · Not finished", re.DOTALL)
        )
        expect(tab.faults).to_have_count(0)
        tab.press("Forget the key")
        assert "secret" not in tab.page.evaluate("JSON.stringify([localStorage, sessionStorage])")


def test_the_page_can_be_left_out(serving, models):
    client = serving([models.sun, models.rain], page=False)
    for path in ("/page/main.js", "/page/fit"):
        assert HTTP.get(client.base_url.join(path)).is_client_error
    assert "<" not in HTTP.get(client.base_url.join("/")).text  # Ollama's clients probe it
