"""A reply's Markdown, as the page gets it."""

import re
from html import unescape

import pytest

from glmtool.server.page.rendering import render

FRACTION = "<mfrac><mi>a</mi><mi>b</mi></mfrac>"


def text_of(html):
    return unescape(re.sub("<[^>]*>", "", html)).strip()


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("**注意：**这是重点。", "<strong>注意：</strong>这是重点。"),
        ("这是**“重点”**吗", "这是<strong>“重点”</strong>吗"),
        ("床前明月光，\n疑是地上霜。", "床前明月光，<br>"),
        ("**N**ational, *so* and _so_", "<strong>N</strong>ational, <em>so</em> and <em>so</em>"),
        ("**2*3*4**", "<strong>2*3*4</strong>"),
        ("__two words__", "<strong>two words</strong>"),
        (r"\[ \frac{a}{b} \]", f'<math display="block">{FRACTION}</math>'),
        (r"So $$\frac{a}{b}$$ holds", f'So <math display="block">{FRACTION}</math> holds'),
        (r"\[\frac{a}{b}\] holds", f"{FRACTION}</math> holds"),
        (r"So \(\frac{a}{b}\).", f"So <math>{FRACTION}</math>."),
        (r"得$\frac{a}{b}$，", f"得<math>{FRACTION}</math>，"),
        (r"So $ \frac{a}{b} $.", f"So <math>{FRACTION}</math>."),
        ("So:\n\\[\na\n=\nb\n- c\n\\]\nDone", "<mi>b</mi><mo>−</mo><mi>c</mi></math><p>Done"),
        ("1. So:\n   $$\n   \\frac{a}{b}\n   $$\n2. Next", f"{FRACTION}</math></li>"),
        ("> $$\n> \\frac{a}{b}\n> $$", f"{FRACTION}</math></blockquote>"),
        ("```math\n\\frac{a}{b}\n```", FRACTION),
        (r"$$a \\ b$$", "<mi>a</mi></mtd></mtr><mtr>"),
        (r"$$a \tag{7}$$", "<mtext>(7)</mtext>"),
        (r"$$\begin{aligned}a&=b\end{aligned}$$", '<mtd data-style="text-align: right'),
        (r"See \[1\].", "See [1]."),
        (r"$\unknown{<b>}$", r"<code>$\unknown{&lt;b&gt;}$</code>"),
        ("```Python\nif x: pass\n```", '<span class="k">if</span>'),
    ],
)
def test_markup_is_read_as_the_model_meant_it(written, shown):
    assert shown in render(written)


@pytest.mark.parametrize(
    "text",
    [
        "2*3*4",
        "(a+b)*(c+d)*(e+f)",
        "x**2 + y**2",
        "__init__.py and __name__",
        "用户_订单_表",
        "It costs $5 or $10.",
        "From $5-$10, or 5 $ and 6 $.",
        "一个是$5，另一个是$10。",
        "$HOME/bin:$PATH and ${A}/${B}",
        "<b>bold</b> &amp; <math><mi>x</mi></math>",
        "$$ never closed",
    ],
)
def test_what_only_looks_like_markup_stays(text):
    assert text_of(html := render(text)) == text
    assert re.findall(r"<(\w+)", html) == ["p"]


@pytest.mark.parametrize("language", ["python", "console", "html", "json", "unheard-of", ""])
def test_highlighting_changes_no_character(language):
    code = '\n\n\t$ <a href="x">&amp; 你好 \\(a\\) **\n\n'
    html = render(f"```{language}\n{code}```")
    assert unescape(re.sub("<[^>]*>", "", html)) == f"{code}\n"


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("$50% of x$", "50%ofx"),
        (r"$50\% + 1%$", "50%+1%"),
        (r"$$a \\% b$$", "a%b"),
        (r"$\text{5%} x$", "5%x"),
        ("```print(1)\nx\n```", "print(1)x"),
        ("```py title=a.py\nx\n```", "pytitle=a.pyx"),
        ("```c++\nx\n```", "x"),
        ("handlers[i](event)", "handlers[i](event)"),
        ("[here](main.py:12)", "[here](main.py:12)"),
        ("[](http://a.example)", "http://a.example"),
        ("[here](HTTPS://a.example)", "here"),
    ],
)
def test_no_text_is_hidden(written, shown):
    assert "".join(text_of(render(written)).split()) == shown


@pytest.mark.parametrize(
    ("row", "cells"),
    [
        ("| `a | b` | c |", ["a | b", "c"]),
        ("| ``a`|b`` | `c||d` |", ["a`|b", "c||d"]),
        ("| $|x|$ | c |", ["|x|", "c"]),
        (r"\(P(a|b)\) | c", ["P(a|b)", "c"]),
        (r"| `a \| b` | c \| d |", ["a | b", "c | d"]),
        ("| ` | ` |", ["`", "`"]),
        ("|$5|6$|", ["$5", "6$"]),
    ],
)
@pytest.mark.parametrize("indent", ["", "> "])
def test_a_bar_in_code_or_a_formula_divides_no_cells(row, cells, indent):
    html = render("".join(f"{indent}{line}\n" for line in ("So:", row, "|-|-|", row)))
    assert [text_of(cell) for cell in re.findall("<t[hd]>(.*)</t[hd]>", html)] == cells * 2


@pytest.mark.parametrize(
    ("row", "cells"),
    [("| a | b | c | `d |", ["a", "b | c | `d"]), ("| a |", ["a", ""]), ("|", ["", ""])],
)
def test_the_last_cell_has_what_overflows(row, cells):
    assert re.findall("<td>(.*)</td>", render(f"| x | y |\n|-|-|\n{row}")) == cells


def test_a_list_keeps_its_numbers():
    html = render("1. a\n3. b\n   1) c\n   1) d\n7. e\n8. f\n\n- g")
    assert re.findall(r'<li(?: value="(\d+)")?>', html) == ["", "3", "", "1", "7", "", ""]
