"""Name a model that has just been downloaded or converted."""

from pathlib import Path

from ..report import ChangedError, Reporter, human_size
from ..storage.disk.ownership import Ledger
from ..storage.source import Source
from .conversions import Converted, conversions_in, origin_of, unused_projectors
from .downloads import downloads
from .listing import LibraryModel, changing_names, free_name, library, open_names
from .names import ModelName
from .record import Pin, Record, read_record


def name_download(
    path: Path, source: Source, reporter: Reporter, *, is_pulled: bool
) -> LibraryModel | None:
    """Give a download the name that it was asked for by. Returns None if it is not a model.

    Only `pull` takes a name from another model, which stays under the name of its commit.
    """
    with changing_names(path) as record:
        if not (stored := next((each for each in downloads() if each.path == path), None)):
            return None
        *_, of_its_commit, last = names = stored.possible_names()
        wanted = ModelName.on_the_hub(source.location, source.revision, names[0].label)
        others = [model for model in library(record) if model.stored.content != stored.content]
        name = wanted if is_pulled else free_name([wanted, of_its_commit, last], others)
        record.pin(Pin(name, stored.place))
        _keep_displaced(name, others, record, reporter)
        return LibraryModel(name, stored)


def name_conversion(path: Path, source: Source, reporter: Reporter) -> LibraryModel:
    """Give a conversion its source's name, and remove the older ones that it replaces.

    One in the checkpoint's own precision was not pulled, so it takes no name from one that was.
    """
    with changing_names(path) as record:
        if not (stored := next((c for c in conversions_in(path.parent) if c.path == path), None)):
            raise ChangedError(f"{path} was removed meanwhile.", "Run the command again.")
        models = library(record)
        names = open_names(stored, models)
        if source.is_remote:
            wanted = ModelName.on_the_hub(source.location, source.revision, names[0].label)
            names = [wanted, *filter(lambda name: name.revision, names)]
        older = [model for model in models if _replaces(stored, names[0].label, model)]
        others = [model for model in models if model not in older and model.path != path]
        name = names[0] if stored.pulled_type else free_name(names, others)
        for model in models:
            if model not in others and model.name.key != name.key:
                record.forget(model.name)
        record.pin(pin := Pin(name, stored.place, None if source.is_remote else origin_of(source)))
        _remove_replaced([model.path for model in older], path.parent)
        if older and stored.pulled_type:
            reporter.notice(f"It replaces the earlier {name}.")
        _keep_displaced(name, others, record, reporter)
        return LibraryModel(name, stored, checkpoint=pin.checkpoint)


def keep_meaning(model: LibraryModel, *, is_bare: bool) -> None:
    """Pin a name that has been used. With `is_bare`, it was used without its label."""
    chooses, record = is_bare and not model.follows_checkpoint, read_record()
    pin = record.pins.get(model.name.key)
    is_pinned = pin and pin.file == model.stored.place
    if not is_pinned or (chooses and not record.is_chosen(model.name)):
        with changing_names() as record:
            if chooses:
                record.choose(model.name)


def _replaces(new: Converted, label: str, model: LibraryModel) -> bool:
    old = model.stored
    if not (isinstance(old, Converted) and old.path.parent == new.path.parent):
        return False
    is_same_type = model.name.label == label if new.pulled_type else not old.pulled_type
    return is_same_type and old.key != new.key


def _remove_replaced(paths: list[Path], folder: Path) -> None:
    """Remove older conversions. A link or a changed file stays, and `list` shows it."""
    ledger = Ledger(folder)

    def remove(path: Path) -> None:
        if not path.is_symlink() and (ledger.owns(path) or not ledger.knows(path)):
            path.unlink(missing_ok=True)

    if not folder.is_symlink():
        for path in paths:
            remove(path)
        for path in unused_projectors(folder):
            remove(path)


def _keep_displaced(
    name: ModelName, others: list[LibraryModel], record: Record, reporter: Reporter
) -> None:
    """Name the model that has lost its name by a hash, so that it takes no plainer one."""
    for old in (model for model in others if model.name.key == name.key):
        stored = old.stored
        same = [
            model.name
            for model in others
            if model != old and model.stored.content == stored.content
        ]
        if not same:
            same = [free_name(stored.possible_names()[-2:], others)]
            record.pin(Pin(same[0], stored.place, old.checkpoint))
        reporter.notice(
            f"The earlier {name} ({human_size(stored.size)}) is kept as {same[0]}, "
            "until `glmtool rm` removes it."
        )
