"""Text files as people save them."""

import codecs
from pathlib import Path

from ..report import GlmtoolError
from ..storage.source import read_small_file

# UTF-32's mark begins with UTF-16's, so it comes first.
_MARKS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
}


def read_text_file(path: Path) -> str:
    data = read_small_file(path, str(path))
    encoding = next((name for marks, name in _MARKS.items() if data.startswith(marks)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        kind = encoding.removesuffix("-sig").upper()
        raise GlmtoolError(
            f"{path} is not {kind} (see byte {error.start}). Save it as UTF-8."
        ) from None
    if "\0" in text[:4096]:
        raise GlmtoolError(
            f"{path} has zero bytes, so it is no text, or UTF-16 with no mark. Save it as UTF-8."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")
