"""The publisher's pages print what they show, on a tiny model. There, … stands for anything."""

import json
import re
import shlex
import shutil
from pathlib import Path

from glmtool.measure.sample_text import TEXT
from tests.support import published
from tests.support.real import ROOT

# In this order, since a page uses the files that those before it have made.
PAGES = ("models", "convert", "quantize", "best-size", "check", "verify", "release", "large-models")
FINDING_SOMETHING = ("glmtool check theirs.gguf", "glmtool diff theirs.gguf ours.gguf")


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / f"docs/{page}.md").read_text())


def shows(line, printed):
    parts = (r"\s+".join(map(re.escape, part.split())) for part in line.split("…"))
    return re.search(".*".join(parts), printed)


def test_each_command_prints_what_its_page_shows(speaker, glmtool):
    shutil.copytree(speaker.source, "my-model")
    Path("mine.txt").write_text(TEXT)
    changes = {published.EOM: None, published.ALL_IDS: None}
    published.copy(speaker.path, Path("theirs.gguf"), changes)
    for page in PAGES:
        for entry in re.split(r"(?m)^\$ ", "".join(blocks(page, "console")))[1:]:
            command, *shown = entry.splitlines()
            done = glmtool(*shlex.split(command)[1:])
            printed = done.stderr + done.stdout
            assert done.returncode == (command in FINDING_SOMETHING), (command, printed)
            assert all(shows(line, printed) for line in shown), (command, printed)

    Path("card.jinja").write_text(*blocks("release", "jinja"))
    again = ["--outtype", "q8_0", "--repo", "you/Model-GGUF", "--chunks", 2, "--no-behaviour"]
    done = glmtool("release", "my-model", "carded", *again, "--card-template", "card.jinja")
    assert "My own words about Model." in Path("carded/README.md").read_text(), done.stderr


def test_the_recipe_and_the_metadata_apply(speaker, glmtool):
    Path("recipe.toml").write_text(*blocks("quantize", "toml"))
    Path("keys.json").write_text(*blocks("convert", "json"))
    done = glmtool("convert", speaker.source, "--recipe", "recipe.toml", "--metadata", "keys.json")
    plain, mixed = done.stdout.split()
    assert plain.endswith("-Q8_0.gguf") and mixed.endswith("-UD-Q4_K_XL.gguf")
    found = json.loads(glmtool("inspect", mixed, "--tensors", "--metadata", "--json").stdout)
    assert {each["type"] for each in found["tensors"] if "attn_k.w" in each["name"]} == {"Q8_0"}
    assert (found["context"], found["metadata"]["general.trained_on"]) == (32768, "support tickets")
