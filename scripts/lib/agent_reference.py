"""Write the agents' settings in docs/agents.md, from the source that `launch` uses."""

import re
from pathlib import Path

from glmtool.agents.settings import AGENT_CONTEXT, AGENTS, ServedModel

PAGE = Path(__file__).resolve().parents[2] / "docs" / "agents.md"
EXAMPLE = ServedModel(url="http://127.0.0.1:8080", name="glm", context=AGENT_CONTEXT)


def reference() -> str:
    """Return the page, with the first block of code under each agent's heading renewed."""
    text = PAGE.read_text(encoding="utf-8")
    for agent in AGENTS.values():
        block = re.search(rf"(?ms)^### {agent.title}\n.*?^```\w+\n(.*?)^```", text)
        assert block, agent.title
        text = f"{text[: block.start(1)]}{agent.snippet(EXAMPLE)}\n{text[block.end(1) :]}"
    return text


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
    print(PAGE)
