"""The library: every model in the two caches and in the user's folders, each under its name."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ..report import (
    DamagedError,
    GlmtoolError,
    NotFoundError,
    OptionError,
    excerpt,
    nearest,
    some_of,
)
from ..storage.disk.lock import locked_folder
from ..storage.disk.places import require_cache_folder
from ..storage.gguf.names import model_stem
from .config.reading import configured_folders
from .conversions import Converted, conversions
from .downloads import downloads
from .folders import InFolder, in_folders, may_return
from .known import spelled_out
from .names import ModelName
from .record import Pin, Record, read_record, write_record
from .stored import StoredModel

_PATIENCE = 60


@dataclass(frozen=True)
class LibraryModel:
    """A model in the library. Several names may mean the same files."""

    name: ModelName
    stored: StoredModel
    is_chosen: bool = False
    """True if its name without the label means it, even beside other types."""
    checkpoint: str | None = None
    """The folder on this machine that it was converted from, if that is known."""

    @property
    def path(self) -> Path:
        return self.stored.path

    @property
    def follows_checkpoint(self) -> bool:
        """True for a conversion that nobody pulled, which is only a cache of its checkpoint."""
        return isinstance(self.stored, Converted) and not self.stored.pulled_type

    @property
    def is_users_own(self) -> bool:
        """True for a file in a folder that has joined the library."""
        return isinstance(self.stored, InFolder)

    def answers_to(self, text: str) -> bool:
        """True for its name without the owner or the label, and for its file's stem.

        A short name stands for its repository.
        """
        names = [self.name, self.name._replace(origin=self.name.origin.rpartition("/")[2])]
        if not isinstance(self.stored, Converted) and not self.name.revision:
            names.append(ModelName(model_stem(self.path.name), "", ""))
        if self.is_users_own:  # its name with a hash lasts, even if it inherits the plain one
            names += self.stored.possible_names()[1:]
        texts = (text, spelled_out(text) or text)
        return any(n.is_spelled(each) or n.bare.is_spelled(each) for n in names for each in texts)

    @property
    def renewal_advice(self) -> str:
        """What to say of a conversion that is outdated."""
        return (
            f"An older glmtool made {self.name}, and this one would make it differently. "
            f"`glmtool pull {self.name}` renews it."
        )

    def require_sound(self) -> None:
        """Refuse what `pull` can mend. In a file of the user's, the load names the fault."""
        if not self.is_users_own and self.stored.is_damaged():
            raise DamagedError(
                f"{self.name} is damaged: {self.path} is not as it was stored.",
                f"`glmtool pull {self.name}` makes it again.",
            )


def library(
    record: Record | None = None, *, folders: Sequence[Path] | None = None
) -> list[LibraryModel]:
    """List the library. A model that the record does not name gets the plainest free name.

    `folders` are by default those in the config file.
    """
    record = read_record() if record is None else record
    users = in_folders(folders := configured_folders() if folders is None else folders)
    found = {stored.place: stored for stored in (*conversions(), *downloads(), *users)}
    models = [
        LibraryModel(pin.name, found[pin.file], record.is_chosen(pin.name), pin.checkpoint)
        for pin in record.pins.values()
        if pin.file in found
    ]
    named = {model.stored.content for model in models}
    waiting = {pin.name.key for pin in waiting_names(models, record, folders)}
    for stored in found.values():
        if (content := stored.content) not in named:
            names = open_names(stored, models)
            name = free_name([n for n in names if n.key not in waiting] or names, models)
            models.append(LibraryModel(name, stored, record.is_chosen(name)))
            named.add(content)
    return sorted(models, key=lambda model: model.name.key)


def waiting_names(
    models: Iterable[LibraryModel], record: Record, folders: Sequence[Path]
) -> list[Pin]:
    """Return the names that are kept for files of the user's whose disk may be away."""
    here = {model.name.key for model in models}
    absent = (pin for key, pin in record.pins.items() if key not in here)
    return [pin for pin in absent if may_return(Path(pin.file), folders)]


def find_waiting(text: str) -> Pin | None:
    """Return the name that a text means, if that is kept for a file that is not there."""
    pins = waiting_names((), read_record(), configured_folders())
    return next((p for p in pins if p.name.is_spelled(text) or p.name.bare.is_spelled(text)), None)


def heirs(pin: Pin, models: Iterable[LibraryModel]) -> list[LibraryModel]:
    """Return the files of the user's that could have a name, were it not kept for another."""
    own = (model for model in models if model.is_users_own)
    return [model for model in own if model.stored.possible_names()[0].key == pin.name.key]


def shown_library(folders: Sequence[Path]) -> list[LibraryModel]:
    """List the library for others to see, and pin the names in the user's folders.

    Files come and go there unannounced, so a name that was only shown must already last.
    """
    record = read_record()
    models = library(record, folders=folders)
    pinned = {key: pin.file for key, pin in record.pins.items()}
    if any(m.is_users_own and pinned.get(m.name.key) != m.stored.place for m in models):
        with (
            suppress(GlmtoolError, OSError),  # a cache that is read-only can still be listed
            locked_folder(require_cache_folder(), patience=_PATIENCE),
        ):
            models = library(record := read_record(), folders=folders)
            for model in (model for model in models if model.is_users_own):
                record.pin(Pin(model.name, model.stored.place))
            write_record(record)
    return models


@contextmanager
def changing_names(new: Path | None = None) -> Iterator[Record]:
    """Lock the record, and write it back. Every name is pinned first, so that no other moves.

    `new` is a file that has just been added, and has yet to be named.
    """
    with locked_folder(require_cache_folder(), patience=_PATIENCE):
        _pin_all(record := read_record(), new)
        write_record(record)  # a kill from here on must not move a name either
        yield record
        _pin_all(record)
        write_record(record)


def pin_present_names() -> None:
    """Keep every name as it is. Call this before a file is added that could claim one."""
    with changing_names():
        pass


def open_names(stored: StoredModel, models: Sequence[LibraryModel]) -> list[ModelName]:
    """Return the names that a model may take. Folders of one name are told apart by a hash."""
    names = stored.possible_names()
    if not isinstance(stored, Converted) or names[0].revision:
        return names
    plain, of_its_folder, *others = names
    here = {m.name.bare.key for m in models if m.path.parent == stored.path.parent}
    elsewhere = {m.name.bare.key for m in models if m.path.parent != stored.path.parent}
    is_second = plain.bare.key in elsewhere or of_its_folder.bare.key in here
    return [of_its_folder if is_second and "/" not in plain.origin else plain, *others]


def free_name(names: Sequence[ModelName], models: Iterable[LibraryModel]) -> ModelName:
    """Return the first of the names that none of the models has."""
    taken = {model.name.key for model in models}
    return next((name for name in names if name.key not in taken), names[-1])


def matching(text: str, models: Iterable[LibraryModel]) -> list[LibraryModel]:
    """Return the models that a text could mean.

    A whole name wins, then the type that was chosen, and then one that was pulled.
    """
    found = [model for model in models if model.answers_to(text)]
    if whole := [model for model in found if model.name.is_spelled(text)]:
        return whole
    found = [model for model in found if not model.is_users_own] or found  # they take no name
    if len({model.name.bare.key for model in found}) > 1:
        return found
    pulled = [model for model in found if not model.follows_checkpoint]
    return [model for model in found if model.is_chosen] or (pulled if len(pulled) == 1 else found)


def find_model(text: str, models: Iterable[LibraryModel]) -> LibraryModel | None:
    """Return the model that a text means. A text that fits several is an error."""
    if len(found := matching(text, models)) > 1:
        raise OptionError(
            f"{excerpt(text)} could be {some_of([str(model.name) for model in found], 20)}.",
            "Give the whole name.",
        )
    return found[0] if found else None


def not_listed(text: str, names: Iterable[object]) -> NotFoundError:
    """Return the error for a name that is not in the library, with the nearest one that is."""
    hint = nearest(text, map(str, names)) or "`glmtool list` shows those here."
    return NotFoundError(f"The library has no model {excerpt(text)}.", hint)


def _pin_all(record: Record, new: Path | None = None) -> None:
    for model in library(record):
        if model.path != new:
            record.pin(Pin(model.name, model.stored.place, model.checkpoint))
