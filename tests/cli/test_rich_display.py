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


def test_a_list_keeps_its_numbers_and_a_table_its_cells(capsys):
    display = RichDisplay(show_reasoning=True)
    display.show(Content("1. a\n3. b\n   1. c\n   5. d\n7. e\n\n|f|g|\n|-|-|\n|`h|i`|j|"))
    display.close()
    shown = " ".join(capsys.readouterr().out.replace("─", "").split())
    assert shown == "1 a 3 b 1 c 5 d 7 e f g h|i j"
