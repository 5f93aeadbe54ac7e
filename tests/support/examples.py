"""The Python examples in the docs."""

import re

from .real import ROOT

EXAMPLES = {
    f"{page.stem}_{number}".replace("-", "_"): code
    for page in sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")])
    for number, code in enumerate(re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text()), 1)
}
