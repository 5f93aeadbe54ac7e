"""Which repetition is a loop. The texts are cut into words, digits and signs, as tokens are."""

import json
import random
import re

import pytest

from glmtool.chat.loops.detector import LoopDetector
from glmtool.chat.loops.guard import LoopGuard
from glmtool.chat.loops.history import repeated_call
from glmtool.chat.loops.kinds import Cycle
from glmtool.chat.loops.wanted import WantedRepetition

LINE = "I will not talk in class again.\n"
VERSE = (
    "Old MacDonald had a farm, and on that farm he had a {0}, with a {1} here and a {1} there.\n"
)
CHORUS = "So sail away with me, across the open sea,\nwhere we will both be free.\n\n"
RULE = "  border-color: red;\n  border-width: 10px;\n"
LOG = "WARNING the connection was refused by the host\n"


def rows(template, count):
    """Each row has its number `n`, a random number `x` and a new `word`."""
    dice = random.Random(0)
    words = ("".join(dice.choices("abcdefghijklmnopqrstuvwxyz", k=7)) for _ in range(count))
    return "".join(template.format(n=n, x=dice.randrange(999), word=w) for n, w in enumerate(words))


def drawn(choices, count):
    return "".join(random.Random(0).choices(choices, k=count))


def hanoi(disks, start="A", goal="C", spare="B"):
    if not disks:
        return ""
    move = f"Move disk {disks} from peg {start} to peg {goal}.\n"
    return hanoi(disks - 1, start, spare, goal) + move + hanoi(disks - 1, spare, goal, start)


def kept(text, request="Go on.", *, is_thought=False, is_file=False):
    """What stays of a text if its loop is taken back. None if it has no loop."""
    wanted = WantedRepetition([{"role": "user", "content": request}], lambda: request)
    detector, ids = LoopDetector(wanted), {}
    pieces = re.findall(r" ?[A-Za-z]{1,8}|.", text, re.DOTALL)
    for count, piece in enumerate(pieces, 1):
        is_due = detector.add(ids.setdefault(piece, len(ids)), piece.encode())
        if is_due and (found := detector.find(is_thought=is_thought, is_file=is_file)):
            return "".join(pieces[: count - found.length])
    return None


LOOPS = {
    "a sentence": LINE * 40,
    "a long paragraph": rows("Then came {word} and went. ", 60) * 7,
    "one word": "and " * 400,
    "one letter": "z" * 4000,
    "signs": "!" * 900,
    "white space": "\n" * 900,
    "Chinese": "我不知道这是为什么，让我再想一想。" * 40,
    "a numbered list": rows("{n}. The Martian, by Andy Weir\n", 60),
    "a counter": rows("Let me check step {n} once more, to be sure of it. ", 90),
    "a few words": drawn([f"He was so {w} to see her. " for w in ("glad", "sad", "quick")], 150),
    "a drift": drawn(
        ["The light is a state of ", "a mission of light, ", "that is in ", "light. "], 90
    ),
    "nested numbers": rows("4.1.{n}. A playful rendition of the same song\n", 60),
    "new words": rows("Dear {word},\n" + CHORUS * 3, 90),
    "code": "```css\n" + RULE * 90,
    "zeros without end": "0, " * 3000,
}
WANTED = {
    "a table": (rows("| {n} | {word} | {x} | yes |\n", 400), "Go on."),
    "an empty table": ("|   |   |   |\n" * 20, "Go on."),
    "numbers": (rows("{x},{x}.5,ok\n", 900), "Go on."),
    "records": (rows('  {{"id": {n}, "name": "user{n}", "active": true}},\n', 100), "Go on."),
    "records to order": (rows("{n},user{n}@example.com\n", 600), "Write 600 rows of test data."),
    "equal records": ('{"name": "test", "role": "user"},\n' * 80, "Give me eighty records."),
    "a matrix": (("0, " * 50 + "\n") * 50, "Write a zero matrix of 50 by 50."),
    "bits": (drawn(["0 ", "1 "], 4000), "Go on."),
    "labels": (drawn(["positive\n", "negative\n"], 600), "Go on."),
    "a label for each line": (rows("{n}. Yes\n", 200), rows("Is {word} a word?\n", 200)),
    "boilerplate": (
        rows("def get_{word}(self):\n    return self.read(KEY, None)\n", 200),
        "Go on.",
    ),
    "moves": (hanoi(7), "Solve the puzzle."),
    "a path": (drawn(["right, ", "right, ", "down, ", "down, ", "left, "], 150), "Go on."),
    "a tune": (
        "C C G G A A G, F F E E D D C, G G F F E E D, " * 3 + drawn("C D E B ", 90),
        "Go on.",
    ),
    "a times table": (rows("{n} times 7 is {x}.\n", 300), "Go on."),
    "a refrain": (rows("We met at {word} by {word}.\n" + CHORUS, 8) + CHORUS * 2, "Sing."),
    "verses": ("".join(VERSE.format(a, a * 2) for a in "abcdefghijklmnop"), "Sing."),
    "so many times": (LINE * 200, "Write an apology 200 times."),
    "in words": (LINE * 200, "Write an apology two hundred times."),
    "in any language": (LINE * 200, f"Kirjoita 200 kertaa: {LINE}"),
    "a quotation": (LOG * 100, f"Show me this log.\n{LOG * 100}"),
    "a quotation in JSON": (json.dumps(RULE * 90), f"Save this.\n{RULE * 90}"),
    "an edited file": (RULE.replace("red", "blue") * 90, f"Make it blue.\n{RULE * 90}"),
    "a form letter": (rows("Dear {word},\n" + CHORUS * 3, 20), "Write to my friends."),
    "one for each": (rows("Dear {word},\n" + CHORUS * 3, 45), "Write to each state."),
    "a log in a block": ("```\n" + LOG * 25, "Go on."),
    "a range": (rows("This is the line with the number {n}.\n", 400), "Write lines 1-400."),
    "a translation": ("ACHTUNG die Verbindung wurde abgelehnt\n" * 100, f"In German:\n{LOG * 100}"),
}


@pytest.mark.parametrize("is_thought", [False, True])
@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_is_found(name, is_thought):
    assert len(kept("Well. " + LOOPS[name], is_thought=is_thought)) < len(LOOPS[name]) / 3


@pytest.mark.parametrize("is_file", [False, True])
@pytest.mark.parametrize("name", WANTED)
def test_wanted_repetition_stays(name, is_file):
    text, request = WANTED[name]
    assert kept(f"Of course, here is what you asked for:\n{text}", request, is_file=is_file) is None


@pytest.mark.parametrize(
    ("request_", "copies"),
    [
        ("Go on.", 1),
        ("Don't repeat yourself.", 1),
        ("Write 900 words for 2025-12-31.", 1),
        ("Write it 50 times.", 50),
    ],
)
def test_as_many_copies_are_kept_as_were_asked_for(request_, copies):
    assert kept("Well.\n" + LINE * 200, request_).strip() == ("Well.\n" + LINE * copies).strip()


def test_a_quotation_that_runs_on_is_a_loop_and_loses_nothing():
    assert kept(LOG * 400, f"Show me this log.\n{LOG * 100}").count(LOG) >= 100


def turn(path, result):
    call = {"function": {"name": "read", "arguments": {"path": path}}}
    return [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": result},
    ]


@pytest.mark.parametrize(
    ("history", "count"),
    [
        (turn("a", "x") * 2, None),
        (turn("b", "x") + turn("a", "x") * 3, 3),
        (turn("a", "x") * 3 + turn("a", "y"), None),
        (turn("a", "x") * 3 + turn("b", "x"), None),
        (turn("a", "x") * 3 + [{"role": "assistant", "content": "Done."}], None),
    ],
)
def test_the_same_call_with_the_same_result(history, count):
    line = repeated_call(history)
    assert (line and int(re.search(r"\d+", line)[0])) == count


@pytest.mark.parametrize(("role", "is_wanted"), [("user", True), ("assistant", False)])
def test_a_loop_in_an_earlier_answer_does_not_excuse_the_next(role, is_wanted):
    messages = [{"role": role, "content": LINE * 40}, {"role": "user", "content": "Go on."}]
    wanted = WantedRepetition(messages, lambda: LINE * 40 + "Go on.")
    assert wanted.is_quoted(LINE * 10, Cycle.PROSE) == is_wanted
    assert (wanted.copies(LINE * 10, Cycle.PROSE, is_thought=True) > 10) == is_wanted


def test_a_reply_that_keeps_relapsing_with_new_words_is_stopped_in_the_end():
    wanted, ids = WantedRepetition([{"role": "user", "content": "Go on."}], str), {}
    guard = LoopGuard(wanted, lambda token: list(ids)[token].encode(), (), has_schema=False)
    text = LINE * 24 + rows("So we went down to the {word}, as in {word}s past.\n", 40)
    for piece in re.findall(r" ?[A-Za-z]{1,8}|.", text, re.DOTALL):
        token = ids.setdefault(piece, len(ids))
        if guard.accept(token, piece.encode(), is_thought=False):
            guard.check("answer", lambda onset: None)
    assert [loop.action for loop in guard.loops[:5]] == ["steered"] * 4 + ["stopped"]
