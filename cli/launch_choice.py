"""Choose the server that `glmtool launch` uses: the one named, one that runs, or a new one."""

import logging
import os
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from ..agents.client import key_of, served_model, server_url
from ..agents.foreground import run_in_foreground
from ..agents.settings import AGENT_CONTEXT, KEY_VARIABLE, ServedModel
from ..agents.sharing import is_running, log_path, one_at_a_time, shared_server
from ..engine.context_size import trained_context
from ..library.config.reading import ConfiguredModel, config_path, read_config
from ..library.listing import LibraryModel, library, matching
from ..library.names import HubName, as_utf8, parse_name
from ..library.resolve import full_name, path_of
from ..library.runnable import runnable_model, with_draft_path
from ..library.servers import ServerRecord, running_servers
from ..model.model_file import open_whole_model
from ..options.running import ChatOptions, ModelSettings
from ..report import OptionError, Quiet, Reporter, some_of
from ..storage.disk.places import require_cache_folder
from ..storage.gguf.names import model_stem
from .configured import Given, configured_choice

_GLMTOOL = (sys.executable, "-P", "-c", f"from {__package__}.main import main; main()")


@dataclass(frozen=True, kw_only=True)
class ServerJob:
    """What the process of a new server is told."""

    path: Path
    name: str
    settings: ModelSettings
    digest: str
    """It tells the settings that were typed and configured from others."""
    debug: bool


@contextmanager
def server_for(
    name: str | None, url: str | None, typed: Given, reporter: Reporter
) -> Iterator[tuple[ServedModel, str | None]]:
    """Yield a model that is loaded, and its server's key. The server lasts until the block ends."""
    if url is not None:
        yield _on_users_server(server_url(url), os.environ.get(KEY_VARIABLE), name, typed, reporter)
        return
    source = _running_model() if name is None else None
    if isinstance(source, ServerRecord):
        yield _on_users_server(source.url, key_of(source), None, typed, reporter)
        return
    if not (name or source or read_config().default):
        source = _only_model()
    name, table, settings = configured_choice(
        str(path_of(source)) if source else name,
        typed,
        by_model=not isinstance(source, Path),  # a server that is running has its settings
        preserve=True,
    )
    source = source or _pulled(str(name), settings.options, reporter)
    if record := next((r for r in running_servers() if _offers(r, source, table)), None):
        name = table.name if table and _has_tables(record) else _name_of(source)
        name = None if len(record.files) == 1 else name  # it may have an alias
        yield _on_users_server(record.url, key_of(record), name, typed, reporter)
        return
    job = _job(source, table.name if table else _name_of(source), settings, reporter)
    with shared_server(job.path, f"{__package__}.launch_server", job, reporter) as record:
        if (typed or table) and job.digest != record.options:
            _warn_of_unused_options(reporter)
        server, log = psutil.Process(record.pid), log_path(record)
        reporter.notice(f"The server's log is {log}.")
        yield served_model(record.url, None, record.key, reporter), record.key
        if not is_running(server):
            reporter.warning(f"The server ended before the agent did. See {log}.")


def _on_users_server(
    url: str, key: str | None, name: str | None, typed: Given, reporter: Reporter
) -> tuple[ServedModel, str | None]:
    model = served_model(url, name, key, reporter)
    reporter.notice(f"Using {model.name} on the server at {url}.")
    if typed:
        _warn_of_unused_options(reporter)
    return model, key


def _warn_of_unused_options(reporter: Reporter) -> None:
    reporter.warning("The server was already running, so it keeps its own options.")


def _running_model() -> ServerRecord | Path | None:
    """Return the only server that is running, or its model if `launch` started it."""
    if len(records := running_servers()) > 1:
        urls = some_of([record.url for record in records])
        raise OptionError(f"Several servers are running, at {urls}.", "Name a MODEL.")
    if records:
        return Path(records[0].files[0]) if records[0].is_launched else records[0]
    return None


def _only_model() -> LibraryModel:
    if len(models := library()) != 1:
        listed = f"has {some_of([str(model.name) for model in models])}" if models else "is empty"
        raise OptionError(
            f"No server is running, and the library {listed}.",
            "Name a MODEL. `glmtool fit` shows which GLMs run here.",
        )
    models[0].require_sound()
    return models[0]


def _pulled(name: str, options: ChatOptions, reporter: Reporter) -> LibraryModel | Path:
    """Return a model. One on the Hub that the library lacks is pulled first."""
    with one_at_a_time(f"pull {name}", f"Waiting for another launch to fetch {name}.", reporter):
        target = parse_name(full_name(name, Quiet()), None)
        if isinstance(target, HubName) and not (target.path or matching(name, library())):
            name = _pull(name, options)
        return runnable_model(name, None, reporter, mmproj=options.finds_projector)


def _pull(name: str, options: ChatOptions) -> str:
    """Run `pull` apart, since a process that has measured a GPU holds on to some of its memory."""
    flags = ["-c", str(AGENT_CONTEXT if options.context is None else options.context)]
    flags += ["--no-mmproj"] * (not options.finds_projector) + ["--debug"] * _is_debugging()
    with tempfile.TemporaryFile("w+", encoding="utf-8") as printed:
        if status := run_in_foreground(
            [*_GLMTOOL, "pull", *flags, "--", name], os.environ, printed
        ):
            raise SystemExit(status)  # it has said why
        printed.seek(0)
        return printed.read().strip()


def _offers(
    record: ServerRecord, source: LibraryModel | Path, table: ConfiguredModel | None
) -> bool:
    """True if a server that the user started has a model."""
    if not record.files:
        return isinstance(source, LibraryModel) or bool(table and _has_tables(record))
    return not record.is_launched and os.path.realpath(path_of(source)) in record.files


def _has_tables(record: ServerRecord) -> bool:
    """True if a server offers every model of our config file."""
    return not record.files and record.config == str(config_path().absolute())


def _name_of(source: LibraryModel | Path) -> str:
    return as_utf8(model_stem(source.name) if isinstance(source, Path) else str(source.name))


def _job(
    source: LibraryModel | Path, name: str, settings: ModelSettings, reporter: Reporter
) -> ServerJob:
    """Fill in the defaults that suit an agent."""
    path, options = path_of(source), with_draft_path(settings.options, reporter)
    if options.context is None:
        trained = trained_context(open_whole_model(path))
        options = replace(options, context=min(trained, AGENT_CONTEXT))
    options = replace(options, cache_dir=options.cache_dir or require_cache_folder() / "agents")
    return ServerJob(
        path=path,
        name=name,
        settings=replace(settings, options=options),
        digest=f"{zlib.crc32(ascii(settings).encode()):08x}",
        debug=_is_debugging(),
    )


def _is_debugging() -> bool:
    return logging.getLogger("glmtool.llama").level == logging.DEBUG
