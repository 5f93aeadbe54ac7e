"""Write docs/commands.md from each verb's --help."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from typer.main import get_command

from glmtool.cli.main import build_app

PAGE = Path(__file__).resolve().parents[2] / "docs" / "commands.md"
_WIDTH = 100  # not the terminal's, so that the page is the same everywhere
_OPENING = """\
# Commands

`scripts/write-docs` generates this page from `--help`.

`glmtool --install-completion` sets up Tab completion of verbs, options and file names for the shell
that runs it. For this bash session only, run `eval "$(glmtool --show-completion)"`.
"""


def reference() -> str:
    return "\n".join([_OPENING, *_sections(get_command(build_app()), "glmtool", None)])


def _sections(command: Any, name: str, parent: Any) -> Iterator[str]:
    settings = {**command.context_settings, "terminal_width": _WIDTH}
    context = command.context_class(command, info_name=name, parent=parent, **settings)
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    for verb, below in getattr(command, "commands", {}).items():
        if not below.hidden:
            yield from _sections(below, verb, context)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
    print(PAGE)
