"""Write docs/findings.md from the rules."""

from pathlib import Path

from glmtool.audit.checking import KINDS

PAGE = Path(__file__).resolve().parents[2] / "docs" / "findings.md"
_ALWAYS = "`repair` can always fix this."
_OPENING = """\
# Findings

These are all the findings that [`check`](check.md) can report. Their ids are stable. In a report,
each finding says whether `repair` can fix it. `scripts/write-docs` generates this page.

| Id | Severity | Meaning | If `repair` cannot fix it |
|---|---|---|---|
"""


def reference() -> str:
    rows = ((f"`{k.id}`", k.severity, k.meaning, k.remedy or _ALWAYS) for k in KINDS)
    lines = (" | ".join(cell.replace("|", "\\|") for cell in row) for row in rows)
    return _OPENING + "".join(f"| {line} |\n" for line in lines)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
    print(PAGE)
