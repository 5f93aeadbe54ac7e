"""The settings in force: the options that were given, over the config file, as that changes."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..chat.request import Request
from ..library.config.reading import ConfiguredModel, UserConfig, Values, read_config
from ..options.declare import call_with
from ..options.running import ModelSettings, ServerOptions
from ..report import InputError, Reporter
from .errors import failure
from .listening import require_key


@dataclass(frozen=True, eq=False)
class Settings:
    """One version of the config file, with the given options over it."""

    config: UserConfig
    server: ServerOptions
    usual: ModelSettings
    """Those of a model that has no table."""
    tables: Sequence[tuple[ConfiguredModel, ModelSettings]]


class Configuration:
    """Follows a config file. An edit that cannot be used leaves the old settings in force."""

    def __init__(
        self, path: Path | None, given: Values, reporter: Reporter, *, is_required: bool = True
    ) -> None:
        """With no `path` there is no file. One that is not required may appear later."""
        self.path, self._given, self._reporter = path, given, reporter
        self._stamp, self._reloading = self._look(), threading.Lock()
        is_read = path and (is_required or self._stamp)
        self.settings = _settings(read_config(path) if is_read else UserConfig(), given)
        require_key(self.settings.server)
        self.error: str | None = None
        """Why the file, as it is now, is not in force."""

    @property
    def is_stale(self) -> bool:
        return self._stamp != self._look()

    def reload(self) -> None:
        """Read the file again if it has changed. Any thread may call this."""
        with self._reloading:
            if (stamp := self._look()) == self._stamp:
                return
            try:
                self.settings, self.error = self._edited(), None
                self._reporter.notice(f"The settings in {self.path} are now in force.")
            except Exception as error:  # whatever the file holds, the server must go on
                self.error = str(failure(error))
                self._reporter.warning(f"{self.error} The earlier settings stay in force.")
            self._stamp = stamp

    def _edited(self) -> Settings:
        config, old = read_config(self.path), self.settings.server
        if config.is_blank:  # an editor empties a file, and may write only its start at first
            raise InputError(f"{self.path} has no keys.", "For no settings, write version = 1.")
        new = _settings(config, self._given)
        server = replace(new.server, host=old.host, port=old.port)
        if old.api_key and not (server.api_key or server.no_api_key):
            raise InputError(
                f"{self.path} has lost its api-key, which would open the server.",
                "If that is what you want, write no-api-key = true.",
            )
        require_key(server)
        if server != new.server:
            self._reporter.warning("A new host or port takes effect only after a restart.")
        return replace(new, server=server)

    def _look(self) -> tuple[int, ...] | None:
        return self.path and file_stamp(self.path)


def file_stamp(path: Path) -> tuple[int, ...] | None:
    """Return a file's size, and then what else changes when it is written. None if it is absent."""
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
    return None


def request_defaults(settings: ModelSettings) -> Request:
    """Return what a request to a model gets for each setting that it leaves out."""
    return Request(
        sampling=settings.sampling,
        max_tokens=settings.serving.max_tokens,
        system=settings.serving.system,
        thinking=settings.thinking,
        template_arguments=settings.template_arguments,
    )


def _settings(config: UserConfig, given: Values) -> Settings:
    def of_model(values: Values) -> ModelSettings:
        request_defaults(settings := call_with(ModelSettings, {**values, **given}))  # it checks
        return settings

    folders = [folder for each in (config.values, given) for folder in each.get("models_dirs", ())]
    server = {**config.values, **given, "models_dirs": list(dict.fromkeys(folders))}
    return Settings(
        config,
        call_with(ServerOptions, server),
        of_model(config.values),
        [(table, of_model(table.values)) for table in config.models],
    )
