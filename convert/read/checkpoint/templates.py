"""Chat templates, from each place that transformers has kept them."""

from pathlib import PurePosixPath

from ....markup.templates.files import DEFAULT, templates_by_name
from ....storage.source import Source

TEMPLATE_FILE = "chat_template.jinja"
_FOLDER = "additional_chat_templates"
_JSON_FILES = ("tokenizer_config.json", "chat_template.json", "processor_config.json")


def read_templates(source: Source) -> dict[str, str]:
    """The templates by name. Jinja files come before JSON, as they do in transformers."""
    files = {DEFAULT: TEMPLATE_FILE} if source.has(TEMPLATE_FILE) else {}
    files |= {PurePosixPath(f).stem: f for f in source.files(_FOLDER) if f.endswith(".jinja")}
    templates = {name: source.read_text(file) for name, file in files.items()}
    for file in _JSON_FILES:
        if DEFAULT not in templates:
            stored = source.read_json(file).get("chat_template")
            templates = templates_by_name(stored, source.describe(file)) | templates
    return {name: text for name, text in templates.items() if text.strip()}
