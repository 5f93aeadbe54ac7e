from glmtool.chat import Content
from glmtool.cli.rich_display import RichDisplay


def test_finished_blocks_are_printed_while_the_reply_goes_on(capsys):
    display = RichDisplay(show_reasoning=True)
    for piece in ("First", ".\n\n", "1. one", "\n\n", "2", ". two", "\n\n", "Last"):
        display.show(Content(piece))
    assert capsys.readouterr().out.split() == ["First."]
    display.close()
    assert capsys.readouterr().out.split() == ["1", "one", "2", "two", "Last"]


def test_arithmetic_names_and_formulas_lose_no_character(capsys):
    display = RichDisplay(show_reasoning=True)
    display.show(Content("**注意：**2*3*4 in __init__.py, \\(a_1\\)\n\\[\na\n=\nb\n\\]"))
    display.close()
    shown = " ".join(capsys.readouterr().out.split())
    assert shown == r"注意：2*3*4 in __init__.py, \(a_1\) \[ a = b \]"
