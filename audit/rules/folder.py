"""The findings about a release's folder. audit/manifest.py looks for them."""

from ..findings import Kind

MANIFEST, SUMS = "manifest.json", "SHA256SUMS"
_AGAIN = "Download the file again, or run the release again."

MANIFEST_UNUSABLE = Kind(
    "manifest-unusable",
    "error",
    f"A folder's {MANIFEST} is missing or damaged, as when its release never finished.",
    "Run the release again. To check GGUFs that have no manifest, name the files.",
)
FILE_MISSING = Kind("file-missing", "error", "A file of the manifest is not in the folder.", _AGAIN)
FILE_CHANGED = Kind(
    "file-changed",
    "error",
    f"A file's size or SHA-256 is not the manifest's, or {SUMS} does not agree with it.",
    _AGAIN,
)
FILE_UNLISTED = Kind(
    "file-unlisted",
    "error",
    "The folder has a GGUF, or a half-written one, that the manifest does not list.",
    "Remove it, or it will be uploaded with the rest.",
)
KINDS = (MANIFEST_UNUSABLE, FILE_MISSING, FILE_CHANGED, FILE_UNLISTED)
