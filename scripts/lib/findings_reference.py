"""Write docs/findings.md from the rules."""

from pathlib import Path

from glmtool.audit.checking import KINDS

PAGE = Path(__file__).resolve().parents[2] / "docs" / "findings.md"
_OPENING = """\
# Findings

All that [`check`](check.md) can report. `scripts/write-docs` generates this page from the rules.
Ids are stable. Each finding says whether `repair` can fix it, and the last column is for when it
cannot.

| Id | Severity | Meaning | Otherwise |
|---|---|---|---|
"""


def reference() -> str:
    rows = ((f"`{k.id}`", k.severity, k.meaning, k.remedy or "It always can.") for k in KINDS)
    lines = (" | ".join(cell.replace("|", "\\|") for cell in row) for row in rows)
    return _OPENING + "".join(f"| {line} |\n" for line in lines)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
    print(PAGE)
