"""Keep a conversation after each reply: in the history, and in the file that --save names."""

import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..report import ChangedError, DiskError, GlmtoolError, NotFoundError, Reporter
from ..storage.disk.input import LocalFile
from ..storage.disk.output import check_output
from ..storage.disk.ownership import require_apart, require_no_model
from ..storage.disk.places import make_private_folder
from ..storage.json_text import parse_object
from ..storage.text import read_text
from .history_files import conversation_paths, new_id, path_of, require_kept
from .saved import ConversationFile, Saved


class ConversationSaver:
    """The files of the conversation in progress. One that cannot be written is a warning."""

    def __init__(self, reporter: Reporter, *, keeps_history: bool) -> None:
        self._reporter, self.keeps_history = reporter, keeps_history
        self.file: ConversationFile | None = None
        """The file that --save or /save named."""
        self._own: ConversationFile | None = None
        """Its file in the history."""
        self._opened: ConversationFile | None = None
        self._spare: ConversationFile | None = None
        self._inputs: list[Path] = []
        self._has_warned = False
        self._failure: DiskError | None = None

    def open_latest(self) -> Saved:
        if not (paths := conversation_paths()):
            raise NotFoundError("There is no conversation to continue.", "Leave out --continue.")
        self._own = self._opened = ConversationFile(paths[-1])
        return self._opened.read()

    def open(self, name: Path) -> Saved:
        """Go on with a file, or else with the conversation that has this ID."""
        is_id = path_of(str(name)) and (name.is_dir() or not name.exists())
        opened = ConversationFile(require_kept(str(name)) if is_id else name)
        saved = opened.read()
        is_current = self.file and _is_same_file(self.file.path, opened.path)
        self.file = opened if is_current else None
        self._own = opened if is_id else _twin_in_history(saved)
        self._opened, self._spare = opened, None
        return saved

    def start_over(self) -> None:
        self.file = self._own = self._opened = self._spare = None

    def protect(self, inputs: Iterable[Path]) -> None:
        """Note files and checkpoints' folders that the chat reads, which no save may replace."""
        self._inputs += inputs

    def require_no_input(self, path: Path) -> None:
        require_no_model(path)  # any GGUF, so also shards and what is found only later
        if path.is_file():
            files = [file for each in self._inputs for file in _files_of(each, path)]
            require_apart([path], list(map(LocalFile, files)))

    def file_at(self, path: Path, force: bool) -> ConversationFile:
        """Return the file to save to, once it is sure that saving there would lose nothing."""
        self.require_no_input(path)
        for known in filter(None, (self.file, self._opened)):
            if _is_same_file(known.path, path):
                check_output(path, 0, force=True)  # its write refuses what has changed
                return known
        check_output(path, 0, force)
        return ConversationFile(path, replaces=force)

    def save_as(self, file: ConversationFile, saved: Saved) -> None:
        """Write a file now, and after each reply. If this raises, the earlier file stays in use."""
        file.write(replace(saved, id=self._own and self._own.path.stem))
        self.file, self._failure = file, None

    def save(self, saved: Saved) -> None:
        name = self._save_in_history(saved)
        if not self.file:
            return
        try:
            self.file.write(replace(saved, id=name))
            self._failure = None
        except (GlmtoolError, OSError) as error:
            remedy = "It could not be kept anywhere else."
            if name := name or self._save_beside(self.file.path, saved):
                remedy = f"`glmtool chat --resume {shlex.quote(name)}` goes on with it."
            self._reporter.warning(f"{_cause(error)} The latest turn is not saved there.")
            self._failure = DiskError(f"The conversation is not saved in {self.file.path}.", remedy)

    def require_saved(self) -> None:
        """Raise an error if the latest write to the named file failed."""
        if self._failure:
            raise self._failure

    def _save_in_history(self, saved: Saved) -> str | None:
        """Return the conversation's ID, if it was written."""
        is_empty = all(message["role"] == "system" for message in saved.messages)
        if not self.keeps_history or (is_empty and not self._own):
            return None
        try:
            name = self._write_own(saved)
        except (GlmtoolError, OSError) as error:
            if not self._has_warned:
                self._reporter.warning(f"This conversation is not in the history. {_cause(error)}")
            self._has_warned = True
            return None
        self._has_warned = False
        return name

    def _write_own(self, saved: Saved) -> str:
        if before := self._own:
            with suppress(ChangedError):
                return _write_in_history(before, saved)
        path = path_of(new_id())
        assert path
        name = _write_in_history(own := ConversationFile(path), saved)
        self._own = own
        if before:
            self._reporter.warning(
                f"The conversation {before.path.stem} was changed meanwhile, perhaps in another "
                f"terminal. It stays as it is, and this one goes on as {name}."
            )
        return name

    def _save_beside(self, path: Path, saved: Saved) -> str | None:
        self._spare = self._spare or ConversationFile(path.with_stem(f"{path.stem}-{new_id()}"))
        with suppress(GlmtoolError, OSError):
            self._spare.write(saved)
            return str(self._spare.path)
        return None


def _write_in_history(file: ConversationFile, saved: Saved) -> str:
    make_private_folder(file.path.parent)
    file.write(replace(saved, id=file.path.stem))
    return file.path.stem


def _twin_in_history(saved: Saved) -> ConversationFile | None:
    """Find the history's copy of a saved file, so that each resume does not add another."""
    if path := path_of(saved.id or ""):
        with suppress(GlmtoolError):
            if (twin := ConversationFile(path)).read() == saved:
                return twin
    return None


def _files_of(named: Path, output: Path) -> Iterator[Path]:
    """Yield a file, or the files of a checkpoint and of the base that it adapts."""
    if not named.is_dir():
        yield from [named] if named.is_file() else []
        return
    with suppress(GlmtoolError):
        ConversationFile(output).read()
        return  # a conversation that is kept in the folder is no part of the checkpoint
    folders, config = [named], named / "adapter_config.json"
    with suppress(GlmtoolError):
        if base := parse_object(read_text(config), config).get("base_model_name_or_path"):
            folders.append(Path(str(base)).expanduser())
    for folder in folders:
        yield from (*folder.glob("*"), *folder.glob("*/*"))


def _is_same_file(one: Path, other: Path) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def _cause(error: GlmtoolError | OSError) -> str:
    if isinstance(error, OSError):
        return f"Cannot write {error.filename}: {error.strerror}."
    return error.cause
