"""Send a release's own files to the Hub, in place of those of the release that is there."""

import glob
import shlex
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..audit.manifest import sums_text
from ..audit.manifest_format import Manifest, read_manifest
from ..audit.rules.folder import MANIFEST, SUMS
from ..options.release import Publishing
from ..report import ExistsError, GlmtoolError, Reporter, excerpt, some_of
from ..storage.disk.input import LocalFile
from ..storage.disk.output import holds
from .folder import ReleaseFolder

if TYPE_CHECKING:
    from ..storage.hub.upload import Destination


def upload_command(repository: str, folder: Path, names: Sequence[str]) -> str:
    """Return the `hf` command that sends these files and no others."""
    included = (f"--include={glob.escape(name)}" for name in names)
    return shlex.join(["hf", "upload", repository, str(folder), ".", *included])


def open_repository(publishing: Publishing, *, create: bool = False) -> "Destination":
    """Open the repository to upload to, and check the right to write there."""
    from ..storage.hub.upload import open_destination  # huggingface_hub is slow to import

    return open_destination(str(publishing.hub_id), private=publishing.private, create=create)


def upload(
    publishing: Publishing, folder: ReleaseFolder, names: Sequence[str], reporter: Reporter
) -> str:
    """Make one commit of these files, and return the repository's URL."""
    destination = open_repository(publishing, create=True)  # it may have changed during the work
    if outdated := outdated_files(destination, folder, names):
        reporter.notice(f"Removing {some_of(outdated)} from {destination.repo_id}.")
    return destination.change([folder.path / name for name in names], outdated)


def require_same_model(destination: "Destination", source_name: str) -> None:
    """Refuse a repository that holds another model's release, which an upload would remove."""
    manifest = _manifest_of(destination)
    if manifest and (theirs := (manifest.source or {}).get("name", source_name)) != source_name:
        raise ExistsError(
            f"{destination.repo_id} holds a release of {excerpt(theirs)}, not of {source_name}.",
            "Name another repository, or pass --force to replace that release.",
        )


def outdated_files(
    destination: "Destination", folder: ReleaseFolder, names: Collection[str]
) -> list[str]:
    """Name the files of the last release there that this one lacks, if they are unchanged.

    Refuses if any other GGUF would stay beside the release, or if one of `names` would replace a
    file that is not ours.
    """
    manifest, outdated, strays, theirs = _manifest_of(destination), [], [], []
    for name in sorted(destination.files):
        if name in names:
            if not (folder.force or _is_replaceable(name, destination, manifest, folder)):
                theirs.append(name)
        elif manifest and _is_as_released(name, destination, manifest):
            outdated += [] if name in manifest.edited_files else [name]
        elif name.lower().endswith(".gguf"):
            strays.append(name)
    if strays:
        raise ExistsError(
            f"{destination.repo_id} has {some_of(strays)}, which glmtool did not release there and "
            "so will not remove. It would pass for a part of this release.",
            "Delete it on the Hub, or name another repository.",
        )
    if theirs:
        raise ExistsError(
            f"{destination.repo_id} has {some_of(theirs)}, which is not as glmtool wrote it.",
            "Delete it on the Hub. To keep an edited card, release without --upload, and copy it "
            "over the new one. Or pass --force to replace it.",
        )
    return outdated


def _is_replaceable(
    name: str, destination: "Destination", manifest: Manifest | None, folder: ReleaseFolder
) -> bool:
    """True if we wrote what the Hub has under this name, or if the folder has the same."""
    local = folder.path / name
    if manifest and name == MANIFEST:
        return True
    # The user's own words give way only to a later edit of theirs.
    may_go = manifest and (name not in manifest.edited_files or folder.is_edited(name))
    if manifest and may_go and _is_as_released(name, destination, manifest):
        return True
    if digest := destination.files[name]:
        return local.is_file() and LocalFile(local).sha256() == digest
    with destination.fetched(name) as copy:
        is_sums = manifest and name == SUMS and holds(copy, sums_text(manifest.files).encode())
        return is_sums or folder.ledger.vouches_for(copy) or holds(local, copy.read_bytes())


def _is_as_released(name: str, destination: "Destination", manifest: Manifest) -> bool:
    if not (listed := next((file for file in manifest.all_files if file.name == name), None)):
        return False
    if digest := destination.files[name]:
        return digest == listed.sha256
    with destination.fetched(name) as copy:
        return LocalFile(copy).sha256() == listed.sha256


def _manifest_of(destination: "Destination") -> Manifest | None:
    if MANIFEST in destination.files:
        with destination.fetched(MANIFEST) as copy, suppress(GlmtoolError):
            return found if (found := read_manifest(copy)).glmtool else None
    return None
