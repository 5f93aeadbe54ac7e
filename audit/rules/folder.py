"""The findings about a release's folder. audit/manifest.py looks for them."""

from ..findings import FindingKind

MANIFEST, SUMS = "manifest.json", "SHA256SUMS"
_AGAIN = "Download the file again, or run the release again."

MANIFEST_UNUSABLE = FindingKind(
    "manifest-unusable",
    "error",
    f"A folder's {MANIFEST} is missing or damaged, as when its release never finished.",
    "Run the release again. To check GGUFs that have no manifest, name the files.",
)
FILE_MISSING = FindingKind("file-missing", "error", "A file in the manifest is missing.", _AGAIN)
FILE_CHANGED = FindingKind(
    "file-changed",
    "error",
    f"A file's size or SHA-256 is not the manifest's, or {SUMS} does not agree with it.",
    _AGAIN,
)
FILE_UNLISTED = FindingKind(
    "file-unlisted",
    "warning",
    "The folder has a GGUF, or a half-written one, that the manifest does not list.",
    "It is no part of the release, and `release` does not upload it. Move it away.",
)
KINDS = (MANIFEST_UNUSABLE, FILE_MISSING, FILE_CHANGED, FILE_UNLISTED)
