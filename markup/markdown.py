"""The Markdown that a model's reply is read as, at a terminal and on the page."""

from markdown_it import MarkdownIt

# With these rules on, a model's <tags>, &entities; and link definitions would vanish or change.
MARKDOWN = (
    MarkdownIt("commonmark", {"html": False, "breaks": True})
    .enable(["table", "strikethrough"])
    .disable(["entity", "reference", "image"])
)
