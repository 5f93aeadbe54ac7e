"""A conversation only grows, and each tab sees the others' changes."""

import json
import re

from playwright.sync_api import expect

from tests.support import dialects
from tests.support.browser import FINISHED, IS_FIREFOX


def test_retry_and_edit_add_branches(tab):
    tab.ask("Hello")
    tab.ask("More")
    tab.chooser.select_option("rain")
    tab.press("Retry", tab.messages.nth(1))
    tab.shows("Hello", re.compile(f"Rain.*2/2.*rain ·.*{FINISHED}", re.DOTALL))
    tab.edit(tab.messages.first, "Hello again")
    tab.shows("Hello again", FINISHED)

    tab.reload()
    expect(tab.chooser).to_have_value("rain")
    tab.shows("Hello again", "Rain")
    tab.press("Previous branch")
    tab.shows("Hello", "Rain")
    tab.press("Previous branch")
    tab.shows("Hello", "Sunny", "More", "Sunny")
    expect(tab.focused()).to_have_accessible_name("Previous branch")
    tab.reload()
    tab.shows("Hello", "1/2", "More", "Sunny")


def test_a_retry_or_an_edit_that_brings_nothing_costs_nothing(tab, allow):
    tab.ask("Hello")
    tab.ask("More")
    allow(0)
    tab.press("Retry", tab.messages.nth(1))
    tab.shows("Hello", "Waiting for the model")
    tab.page.keyboard.press("Escape")
    tab.shows("Hello", "Sunny", "More", "Sunny")
    expect(tab.page.locator(".branches")).to_have_count(0)

    allow()
    tab.configure("Tools", '[{"type": "function"}]')
    tab.edit(tab.messages.first, "Refused")
    expect(tab.faults).to_contain_text("tools[0]")
    tab.shows("Refused")
    tab.press("Previous branch")
    tab.shows("Hello", "Sunny", "More", "Sunny")


def test_a_call_takes_its_result_and_a_retry_keeps_both(tab, spelled):
    tab.configure("Tools", "[oops")
    expect(tab.page.get_by_role("dialog", name="Settings")).to_be_visible()
    tab.page.get_by_label("Tools").fill(json.dumps([dialects.WEATHER]))
    tab.press("Done")
    expect(tab.ask("Rain?").locator(".call")).to_have_text("Calls weathercityParisdays2")
    tab.page.get_by_label("What weather returns").fill("Dry")
    tab.reload()
    tab.press("Send results")
    tab.shows("Rain?", "Calls", "Dry", "It is dry.")
    assert "Dry" in spelled[-1]

    expect(tab.reply).to_contain_text(FINISHED)
    tab.press("Retry", tab.messages.nth(1))
    tab.shows("Rain?", "Send results")
    tab.page.get_by_label("What weather returns").fill("Typed")
    tab.ask("Never mind")
    assert re.search("Paris.*was not answered.*Never mind", spelled[-1], re.DOTALL)
    expect(tab.page.get_by_label("What weather returns")).to_have_value("Typed")
    tab.press("Previous branch")
    tab.shows("Rain?", "Calls", "Dry", "It is dry.")

    tab.page.get_by_label("Search").fill("paris")
    expect(tab.titles).to_have_text([re.compile("Paris")])
    tab.press("Delete", tab.messages.nth(1))
    expect(tab.messages.nth(2)).to_contain_text("result with no call")
    tab.ask("And now")
    assert "not in this conversation:]\nDry" in spelled[-1] and "Paris" not in spelled[-1]


def test_a_refused_setting_is_not_kept_and_a_comma_is_a_decimal_sign(tab):
    temperature = tab.page.get_by_label("Temperature")
    tab.press("Settings")
    temperature.press_sequentially("0,5")
    tab.page.keyboard.press("Escape")
    tab.press("Settings")
    temperature.clear()
    temperature.press_sequentially("25")
    tab.page.get_by_label("Tools").fill("[oops")
    tab.page.keyboard.press("Escape")
    expect(tab.faults).to_contain_text("A change was not kept")
    expect(temperature).to_have_value("0,5")
    tab.press("Correct it")
    expect(tab.page.get_by_label("Tools")).to_have_value("[oops")
    tab.page.keyboard.press("Escape")
    with tab.page.expect_request("**/chat/completions") as asked:
        tab.ask("Hello")
    if not IS_FIREFOX:  # Playwright cannot read a request's body there
        body = asked.value.post_data_json
        assert (body["temperature"], body.get("tools")) == (0.5, None)


def test_two_tabs_keep_and_show_each_others_changes(tab, visit, client, allow, spelled):
    tab.ask("First")
    other = visit(client)
    other.press("First")
    tab.configure("System message", "Be brief.")
    other.configure("Temperature", "0.5")
    tab.ask("From one")
    other.shows("First", "Sunny", "From one", FINISHED)
    allow(8)
    other.send("From two #")
    expect(tab.reply).to_contain_text("Line 3")
    tab.press("Stop")
    expect(other.reply).to_contain_text("Stopped.")
    assert re.search("Be brief.*First.*From one.*From two", spelled[-1], re.DOTALL)

    for each in (tab, other):
        each.reload()
        each.shows("First", "Sunny", "From one", "Sunny", "From two", "Line 3")
        expect(each.page.get_by_label("System message")).to_have_value("Be brief.")
        expect(each.page.get_by_label("Temperature")).to_have_value("0.5")

    allow(8)
    other.send("Cut off #")
    expect(tab.reply).to_contain_text(re.compile("Line 3.*Writing", re.DOTALL))
    other.page.close()
    expect(tab.reply).to_contain_text(re.compile("Line 3.*sun · Not finished", re.DOTALL))


def test_drafts_and_settings_stay_with_their_conversation(tab, tmp_path):
    system = tab.page.get_by_label("System message")
    tab.ask("Hello")
    tab.configure("System message", "Be brief.")
    tab.press("Edit")
    tab.page.keyboard.type(", edited")
    tab.press("Cancel")
    tab.box.fill("Unsent")
    tab.press("New conversation")
    expect(tab.box).to_have_value("")
    expect(system).to_have_value("")
    (notes := tmp_path / "notes.txt").write_text("Notes")
    tab.attach(notes)
    tab.press("Remove notes.txt")
    tab.box.fill("Another")

    tab.reload()
    expect(tab.box).to_have_value("Another")
    tab.press("Hello")
    expect(tab.box).to_have_value("Unsent")
    expect(system).to_have_value("Be brief.")
    tab.press("Resume edit")
    tab.reload()
    expect(tab.page.get_by_label("Edited message")).to_have_value(re.compile(", edited"))
    expect(tab.button("Remove notes.txt")).to_have_count(0)
    tab.press("Draft: Another")
    tab.press("Undo")
    expect(tab.button("Remove notes.txt")).to_be_visible()
    tab.page.get_by_label("Search").fill("notes.txt")
    expect(tab.titles).to_have_count(1)
    tab.press("Options for Draft: Another")
    expect(tab.button("Export")).to_be_disabled()


def test_what_is_deleted_can_be_restored_until_it_is_erased(tab, visit, client, spelled):
    tab.ask("Hello")
    tab.ask("A secret")
    tab.press("Delete", tab.messages.nth(2))
    expect(tab.focused()).to_have_text("Undo")
    expect(tab.page.get_by_text("A secret")).to_be_hidden()
    tab.ask("More")
    assert "A secret" in spelled[-2] and "A secret" not in spelled[-1]
    tab.reload()
    tab.press("Undo")
    expect(tab.page.get_by_text("A secret")).to_be_visible()

    other = visit(client)
    other.press("Hello")
    for restore in (lambda: tab.press("Undo"), lambda: other.press("Restore"), None):
        tab.press("Options for Hello")
        tab.press("Delete", tab.page.get_by_role("dialog"))
        expect(other.notices).to_contain_text("has been deleted")
        expect(tab.titles).to_have_count(0)
        if restore:
            restore()
            expect(tab.titles).to_have_text(["Hello"])
    tab.page.get_by_text("Deleted", exact=True).click()
    questions = []
    tab.page.once("dialog", lambda dialog: (questions.append(dialog.message), dialog.accept()))
    tab.press("Erase 1 conversation for good")
    other.shows()
    assert "• Hello" in questions[0]
    left = tab.page.evaluate("""async () => {
        const request = indexedDB.open("glmtool");
        await new Promise((resolve) => (request.onsuccess = resolve));
        const count = request.result.transaction("entries").objectStore("entries").count();
        return new Promise((resolve) => (count.onsuccess = () => resolve(count.result)));
    }""")
    assert left == 0


def test_conversations_are_renamed_and_searched_in_every_branch(tab):
    tab.ask("Hello")
    tab.ask("Where is (the) 北京 Needle")
    tab.edit(tab.messages.nth(2), "Elsewhere")
    tab.press("New conversation")
    tab.ask("Other")
    tab.press("Options for Other")
    tab.page.get_by_label("Name").fill("Renamed <b>")
    tab.page.keyboard.press("Enter")
    tab.reload()
    expect(tab.titles).to_have_text(["Renamed <b>", "Hello"])

    for words, found in {
        "renamed": "Renamed",
        "absent": None,
        "(THE) 北京 needle": "Needle",
    }.items():
        tab.page.get_by_label("Search").fill(words)
        expect(tab.titles).to_have_text([re.compile(found)] if found else [])
    tab.press("Hello")
    tab.shows("Hello", "Sunny", "Needle", "Sunny")
    tab.page.get_by_label("Search").fill("hm so")
    expect(tab.titles).to_have_text([re.compile("Hm so")] * 2)
    tab.press("Hello")
    expect(tab.messages.nth(1).get_by_text("Hm so")).to_be_visible()
    tab.press("Options for Hello")
    expect(tab.page.get_by_role("dialog")).to_contain_text("leaves out 2 messages")
