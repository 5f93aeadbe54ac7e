"""Earlier conversations are listed, shown, resumed and deleted."""

import json
from pathlib import Path

import pytest

from tests.support.chatting import VERSION_1, contents, kept
from tests.support.files import abandoned_name, write_json


@pytest.fixture
def listed(glmtool):
    return lambda *ids: json.loads(glmtool("history", *ids, "--json").stdout)["conversations"]


def test_each_conversation_has_its_own_file(glmtool, speaker, listed):
    for question in ("One", "Two"):
        glmtool("chat", speaker.path, "-p", question)
    assert kept() == [["One", "Paris"], ["Two", "Paris"]]
    first, second = (each["id"] for each in listed())
    glmtool("chat", "--resume", first, "-p", "Three")
    glmtool("chat", "--continue", "-p", "Four")
    rows = [(each["id"], each["title"], each["message_count"]) for each in listed()]
    assert rows == [(second, "Two", 2), (first, "One", 6)]
    assert glmtool("history").stdout.splitlines()[-1].startswith(first)
    assert glmtool("history", second).stdout == "[user]\nTwo\n\n[assistant]\nParis\n"
    assert listed(second)[0]["messages"][0] == {"role": "user", "content": "Two"}
    for refused in ([first, "mistyped"], [], [first, "--all"]):
        assert glmtool("history", "--delete", *refused).returncode == 2
    assert glmtool("history", "--delete", first).returncode == 0
    assert kept() == [["Two", "Paris"]]


def test_the_one_conversation_of_an_older_release_goes_on(glmtool, speaker, listed):
    old = Path("state/glmtool/conversation.json")
    write_json(old, VERSION_1 | {"model": str(speaker.path)})
    done = glmtool("chat", "--continue", "-p", "And?")
    assert (done.stdout, "warning" in done.stderr) == ("Paris\n", False)
    glmtool("chat", speaker.path, "-p", "Other")
    assert contents(old) == ["Be brief.", "Hi", "Hello", "And?", "Paris"]
    assert listed(listed()[0]["id"])[0]["messages"][:3] == VERSION_1["messages"]


def test_deleting_all_spares_a_users_files(glmtool, listed):
    folder = Path("state/glmtool/conversations")
    for path in (folder / "0123abcd.json", folder / "notes.json", Path("elsewhere.json")):
        write_json(path, VERSION_1)
    (folder / "1123abcd.json").symlink_to(Path("elsewhere.json").absolute())
    (folder / "2123abcd.json").write_text("not a conversation")
    (folder / abandoned_name("3123abcd.json")).write_text("{")
    (typed := folder.with_name("history")).write_text("+Hi")
    assert sorted(each["id"] for each in listed() if not each["error"]) == ["0123abcd", "1123abcd"]
    glmtool("history", "--delete", "--all")
    assert sorted(path.name for path in folder.iterdir()) == ["2123abcd.json", "notes.json"]
    assert Path("elsewhere.json").exists() and not typed.exists()
