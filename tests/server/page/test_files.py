"""Attachments, the terminal's saved conversations, and what an earlier page stored."""

import base64
import io
import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support import dialects, seeing
from tests.support.browser import FINISHED

VERSION_1 = json.loads(Path(__file__).with_name("version_1.json").read_text())
"""The records that the page of commit bd1f11c left in Chromium."""
# As that page's store.js, api.js and main.js kept them.
_STORE_VERSION_1 = """async (conversations) => {
    const request = indexedDB.open("glmtool", 1);
    request.onupgradeneeded = () =>
        request.result.createObjectStore("conversations", { keyPath: "id" });
    await new Promise((resolve) => (request.onsuccess = resolve));
    const transaction = request.result.transaction("conversations", "readwrite");
    for (const saved of conversations) transaction.objectStore("conversations").put(saved);
    await new Promise((resolve) => (transaction.oncomplete = resolve));
    request.result.close();
    localStorage.setItem("glmtool-api-key", "old");
    sessionStorage.setItem("glmtool-open-conversation", conversations[0].id);
}"""
_GIVE = """(box, [kind, name, type, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], name, { type }));
    const event = new Event(kind, { bubbles: true, cancelable: true });
    box.dispatchEvent(Object.assign(event, { dataTransfer: data, clipboardData: data }));
}"""


def give(tab, how, name, kind, data):
    tab.box.evaluate(_GIVE, [how, name, kind, list(data)])


@pytest.fixture
def export(downloads):
    """export(tab, title) is what the file holds. Playwright has no event for it in Firefox."""

    def export(tab, title):
        tab.press(f"Options for {title}")
        tab.press("Export")
        for _ in range(400):
            with suppress(StopIteration, OSError, ValueError):  # it is not whole yet
                file = next(each for each in downloads.iterdir() if each.suffix in ("", ".json"))
                saved = json.loads(file.read_text())
                shutil.move(file, "exported.json")
                return saved
            tab.page.wait_for_timeout(50)
        pytest.fail("Nothing was downloaded.")

    return export


def images_in(message):
    urls = (part["image_url"]["url"] for part in message["content"] if "image_url" in part)
    return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]


def test_text_files_are_dropped_or_pasted_and_others_say_why_not(tab, spelled):
    give(tab, "drop", "notes.md", "", "\ufeffDropped 你好\r\n".encode())
    give(tab, "paste", "wide.txt", "text/plain", "Pasted".encode("utf-16"))
    for name, kind, data, cause in [
        ("a.pdf", "application/pdf", b"%PDF-1.4", "a.pdf is neither an image nor text"),
        ("latin.txt", "text/plain", b"caf\xe9", "latin.txt is neither an image nor text in UTF-8"),
        ("a.heic", "image/heic", b"\0\0\0\x18ftyp", "cannot read a.heic"),
    ]:
        give(tab, "drop", name, kind, data)
        expect(tab.faults).to_contain_text(cause)
    Path("large.txt").write_text("x" * 4_000_001)
    tab.attach("large.txt")
    expect(tab.faults).to_contain_text("large.txt is over the limit of 4 MB")

    give(tab, "paste", "noise.png", "image/png", seeing.encoded(seeing.noise(0, (8, 8))))
    expect(tab.notices).to_contain_text("sun cannot see images")
    tab.box.fill("Compare")
    tab.box.press("Enter")
    tab.shows()
    tab.press("Remove noise.png")
    tab.ask("Compare")
    assert len(spelled) == 1
    assert "notes.md:\nDropped 你好\n\nwide.txt:\nPasted\n\nCompare" in spelled[0]


def test_photos_are_scaled_and_can_be_removed(visit, serving, seer, models, prompts, export):
    paths = [seer("4.5v").path, models.rain]
    tab = visit(serving(paths, context=4096, max_tokens=1, image_max_tokens=16))

    def ask(text):
        """A random model's reply may be empty, and then the page shows none."""
        tab.send(text)
        expect(tab.button("Send")).to_be_visible()
        expect(tab.faults).to_have_count(0)

    # Six of these are over the server's limit on a body, and the other is over its limit on pixels.
    (sideways := Image.Exif())[0x0112] = 6
    seeing.noise(0, (4000, 3000)).save("photo.jpg", exif=sideways)
    Image.new("L", (8200, 6150)).save("huge.jpg")
    assert 6 * Path("photo.jpg").stat().st_size > 32_000_000
    tab.attach(*["photo.jpg"] * 6, "huge.jpg")
    expect(tab.page.locator("#attachments img")).to_have_count(7)
    ask("Look")
    rows = sum(id < 0 for id in prompts[-1])
    sizes = [image.size for image in images_in(export(tab, "Look")["messages"][0])]
    assert sizes == [(1251, 1668)] * 6 + [(1668, 1251)]

    tab.press("Remove huge.jpg")
    ask("Again")
    assert 0 < sum(id < 0 for id in prompts[-1]) == rows * 6 / 7
    tab.press("Undo")
    expect(tab.page.get_by_alt_text("huge.jpg")).to_be_visible()
    tab.chooser.select_option("rain")
    expect(tab.notices).to_contain_text("rain cannot see images, so it gets only the text")
    tab.ask("And you")
    assert min(prompts[-1]) >= 0


def test_a_conversation_goes_to_the_terminal_and_back(tab, models, glmtool, export):
    tab.configure("System message", "Be brief.")
    tab.configure("Tools", json.dumps([dialects.WEATHER]))
    tab.ask("Rain?")
    tab.page.get_by_label("What weather returns").fill("Dry")
    tab.press("Send results")
    tab.shows("Rain?", "Calls", "Dry", FINISHED)
    export(tab, "Rain?")
    done = glmtool("chat", "--resume", "exported.json", "--save", "on.json", "-p", "In a shell")
    assert done.returncode == 0, done.stderr
    tab.chooser.select_option("rain")

    tab.load("on.json")
    expect(tab.titles).to_have_count(2)
    tab.shows("Rain?", "cityParis", "Dry", "It is dry.", "In a shell", "Sunny")
    expect(tab.chooser).to_have_value("sun")
    saved = json.loads(Path("on.json").read_text())
    assert (saved["messages"][0]["content"], saved["tools"]) == ("Be brief.", [dialects.WEATHER])
    Path("marked.json").write_text(json.dumps(saved), "utf-16")
    tab.load("marked.json")
    expect(tab.titles).to_have_count(3)
    tab.page.get_by_role("button", name="Options for").first.click()
    tab.page.get_by_label("Name").fill("Back")
    tab.press("Done")
    again = export(tab, "Back")
    assert again | {"id": saved["id"]} == saved

    remote = {"role": "user", "content": [{"type": "image_url", "image_url": "http://127.0.0.1:9"}]}
    for cause, content in {
        "it is not JSON": b"{",
        "it is not text in UTF-8": b'"caf\xe9"',
        "damaged or cut short": json.dumps(saved)[:-9].encode(),
        "it is JSON, but not from Export": b"[]",
        "has version 2": {"version": 2},
        "version must be the number 1": {"version": "1"},
        "needs a list of messages": {"messages": "Hello"},
        "has no messages": {"messages": []},
        "the tools must be a list": {"tools": {}},
        "messages[1] cannot be used: its image": {"messages": [saved["messages"][1], remote]},
    }.items():
        data = content if isinstance(content, bytes) else json.dumps(saved | content).encode()
        Path("bad.json").write_bytes(data)
        tab.load("bad.json")
        expect(tab.faults).to_contain_text(cause)
    expect(tab.titles).to_have_count(3)


def test_an_import_keeps_lone_calls_and_results_and_an_absent_model(tab, export, spelled):
    def calling(*pairs):
        functions = {id: {"name": "weather", "arguments": text} for id, text in pairs}
        calls = [{"id": id, "type": "function", "function": f} for id, f in functions.items()]
        return {"role": "assistant", "content": "", "tool_calls": calls}

    messages = [
        {"role": "user", "content": "Odd"},
        calling(("a", '{"city": "Oslo"}'), ("b", '{"city": "Rome"}')),
        {"role": "tool", "tool_call_id": "z", "content": "Stray"},
        {"role": "tool", "tool_call_id": "a", "content": "Cold"},
        calling(("c", '{"city": "Li')),
        {"role": "user", "content": "So"},
        {"role": "assistant", "content": "", "reasoning_content": "Only a thought"},
    ]
    saved = {"format": "glmtool-conversation", "version": 1, "model": "gone", "messages": messages}
    Path("odd.json").write_text(json.dumps(saved), "utf-8-sig")
    tab.page.evaluate("() => { navigator.storage.persist = async () => !(window.asked = true); }")
    tab.load("odd.json")
    expect(tab.chooser.locator(":checked")).to_have_text("gone (not on this server)")
    expect(tab.page.get_by_text("may erase conversations")).to_be_visible()
    assert tab.page.evaluate("window.asked")
    assert export(tab, "Odd") == saved | {"tools": []}
    tab.chooser.select_option("sun")
    tab.ask("Go on")
    order = "Oslo.*Rome.*Cold.*not answered.*not in this conversation.*Stray.*cut off.*Go on"
    assert re.search(order, spelled[-1], re.DOTALL)


def test_what_version_1_stored_opens_whole(visit, client, export):
    tab = visit(client, before=lambda page: page.evaluate(_STORE_VERSION_1, VERSION_1))
    tab.reload()
    expect(tab.messages).to_have_count(len(VERSION_1[0]["entries"]))
    expect(tab.button("Forget the key")).to_be_visible()
    newest_first = sorted(VERSION_1, key=lambda old: -old["changed"])
    expect(tab.titles).to_have_text([old["title"] for old in newest_first])
    for old in VERSION_1:
        tab.press(old["title"])
        expect(tab.chooser).to_have_value(old["model"])
        for name in ("system", "temperature", "thinking", "tools"):
            field = tab.page.locator(f"[data-field={name}]")
            expect(field).to_have_value(old["settings"].get(name, ""))
        # A reply with nothing in it is shown only if the conversation went on after it.
        *earlier, last = old["entries"]
        entries = [*earlier, last] if last["message"]["content"] else earlier
        tab.shows(*(entry.get("note", "") for entry in entries))
        messages = export(tab, old["title"])["messages"]
        stored = (entry["message"] for entry in old["entries"])
        said = [each for each in stored if each["content"] or "tool_calls" in each]
        assert [each for each in messages if each["role"] != "system"] == said
        expect(tab.faults).to_have_count(0)
    tab.press(VERSION_1[0]["title"])
    tab.ask("Go on")


def test_a_browser_that_cannot_store_says_so_and_catches_up(tab):
    tab.page.evaluate("""() => {
        window.put = IDBObjectStore.prototype.put;
        IDBObjectStore.prototype.put = () => { throw new DOMException("", "QuotaExceededError"); };
    }""")
    tab.ask("Hello")
    expect(tab.faults).to_contain_text("not keeping new messages")
    tab.page.evaluate("() => { IDBObjectStore.prototype.put = window.put; }")
    tab.box.fill("Room again")
    expect(tab.faults).to_have_count(0)
    tab.reload()
    tab.shows("Hello", FINISHED)
