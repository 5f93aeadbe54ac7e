"""Name a pruned model, as in GLM-4.5-Air-96x9.4B-pruned-code-Q4_K_M.gguf."""

import re
from pathlib import PurePath

from ....library.hub_gguf import is_model_file
from ....storage.gguf.names import model_stem
from ...read.from_gguf import ANY_TYPE

_DEFAULT_LABEL, _OTHER_LABEL = "general", "custom"
_SIZE = re.compile(
    r"(?<=[-_])(\d+x[\d.]+[KMBTbt]|\d+(\.\d+)?[MBTbt])(?=[-_]|$)"
)  # 32K is a context
_OUTDATED = re.compile(r"-pruned-[a-z]+(?=-|$)|-[\d.]+([KMGT]i?B|bpw)$", re.IGNORECASE)
"""What a source's name says of an earlier pruning, or of the size that it was fitted to."""


def label_of_text(dataset: str | PurePath | None) -> str:
    """Return one word for a calibration text: the first in its file's name.

    It has no digit, and is no word such as imatrix, by which a file would pass for something else.
    """
    if dataset is None:
        return _DEFAULT_LABEL
    words = re.findall(r"[a-z]{2,16}", PurePath(dataset).stem.lower())
    return next((word for word in words if is_model_file(f"{word}-model.gguf")), _OTHER_LABEL)


def pruned_name(name: str, outtype: str | None, size_label: str, label: str) -> str:
    """Put the true size and the text's label into a file's name. Its type stays at the end."""
    stem, endings = model_stem(name), [*([re.escape(outtype)] if outtype else []), ANY_TYPE]
    found = re.search(rf"(?i)[-._]({'|'.join(endings)})$", stem)
    model, ending = (stem[: found.start()], f"-{found[1]}") if found else (stem, "")
    model, is_sized = _SIZE.subn(size_label, _OUTDATED.sub("", model), count=1)
    word = re.sub(r"[^a-z]", "", label) or _OTHER_LABEL  # it may come from someone's imatrix
    return f"{model}{f'-{size_label}' * (not is_sized)}-pruned-{word}{ending}.gguf"
