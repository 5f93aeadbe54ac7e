"""The verb `rm`."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from ..report import ChangedError, OptionError, Reporter, human_size, some_of
from ..storage.disk.lock import locked_folder, remove_all_abandoned, remove_if_empty
from ..storage.disk.ownership import Ledger, require_no_link_above
from .conversions import Converted, conversions_folder, unused_projectors
from .downloads import downloads
from .leftovers import Leftover
from .listing import (
    LibraryModel,
    changing_names,
    find_model,
    find_waiting,
    heirs,
    library,
    not_listed,
)
from .record import Pin
from .servers import require_not_served
from .stored import StoredModel


def find_removable(
    names: Sequence[str], leftovers: Iterable[Leftover]
) -> list[LibraryModel | Leftover]:
    """Return what each name means. One that means nothing is an error, before any is removed."""
    models, others = library(), {each.name: each for each in leftovers}
    found = []
    for name in names:
        if not (each := others.get(name) or find_model(name, models) or _waiting(name)):
            raise not_listed(name, [*(model.name for model in models), *others])
        if isinstance(each, LibraryModel):
            _require_ours(each)
            require_not_served(str(each.name), each.path)
        found += [] if each in found else [each]
    return found


def described(found: LibraryModel | Leftover) -> str:
    """Return its name with its size."""
    size = found.size if isinstance(found, Leftover) else found.stored.size
    return f"{found.name} ({human_size(size)})"


def remove_found(found: LibraryModel | Leftover, reporter: Reporter) -> None:
    """Remove one of what `find_removable` returned, and say so."""
    what = described(found)
    if isinstance(found, Leftover):
        kept = found.remove()
    else:
        require_not_served(str(found.name), found.path)  # a server may have started since
        kept = remove_model(found)
    reporter.notice(f"Removed the name {found.name}. {kept}" if kept else f"Removed {what}.")


def remove_model(model: LibraryModel) -> str | None:
    """Remove a name and its files. If their bytes stay on the disk, returns a sentence on why."""
    _require_ours(model)
    stored = model.stored
    with changing_names() as record:
        if not (same := [m for m in library(record) if m.stored.content == stored.content]):
            return None  # another `rm` was faster
        if model.name not in (each.name for each in same):
            raise ChangedError(f"{model.name} was pulled or removed meanwhile.", "Look again.")
        others = [str(each.name) for each in same if each.name != model.name]
        targets = [file.resolve() for file in stored.files if file.is_symlink()]
        if isinstance(stored, Converted):
            _remove_conversion(model.path)
        elif not others:
            _remove_download(stored)
        record.forget(model.name)
    kept = [target for target in targets if target.exists()]
    users = (m for m in library() if any(file.resolve() in kept for file in m.stored.files))
    if others := others or [str(each.name) for each in users]:
        return f"Its files stay, as {some_of(others)}."
    return f"It was a link, and {some_of(list(map(str, kept)))} stays." if kept else None


def _waiting(name: str) -> Leftover | None:
    """Return a name that is kept for a file that is not there, as something to remove."""
    if not (pin := find_waiting(name)):
        return None
    return Leftover(str(pin.name), "a name without its file", (), partial(_free_name, pin))


def _free_name(pin: Pin) -> str:
    with changing_names() as record:
        for each in (pin, *heirs(pin, library(record))[:1]):
            record.forget(each.name)
    return f"Its file, {pin.file}, was not there."


def _require_ours(model: LibraryModel) -> None:
    if model.is_users_own:
        raise OptionError(
            f"{model.name} is {model.path}, in a folder of your own, where `rm` never deletes.",
            "Delete it yourself, or take its folder out of models-dir in the config file.",
        )


def _remove_conversion(path: Path) -> None:
    require_no_link_above([path], conversions_folder())
    with locked_folder(folder := path.parent):
        path.unlink(missing_ok=True)
        for projector in unused_projectors(folder):
            projector.unlink()
        remove_all_abandoned(folder)
        if list(folder.iterdir()) == [(ledger := Ledger(folder)).path] and ledger.heading():
            ledger.path.unlink()
        remove_if_empty(folder)


def _remove_download(stored: StoredModel) -> None:
    """Remove it from each commit that has the same files, with a projector that no other uses."""
    from ..storage.hub.stored import remove_downloads  # huggingface_hub is slow to import

    found = list(downloads())
    copies = [each for each in found if each.content == stored.content]
    used = {each.projector for each in found if each not in copies}
    projectors = filter(None, {copy.projector for copy in copies} - used)
    remove_downloads({*(file for copy in copies for file in copy.files), *projectors})
