"""glmtool serve"""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from ..audit.workers import start_workers
from ..options.declare import Flag
from ..options.running import ChatOptions, ConfigPath, DeviceOptions, ServerOptions, ServingOptions
from ..options.sampling import Sampling
from ..options.thinking import Thinking
from ..report import OptionError
from .configured import Given, typed_settings, use_config
from .models import NamedModel, TemplateFlags
from .terminal import Terminal, write_result

if TYPE_CHECKING:
    from ..library.listing import LibraryModel

_MoreModels = Annotated[
    Sequence[str], Flag("[MORE]...", "More models. A request's `model` chooses.", repeats=True)
]


def serve(
    terminal: Terminal,
    given: Given,
    named: NamedModel,
    server: ServerOptions,
    serving: ServingOptions,
    thinking: Thinking,
    template: TemplateFlags,
    options: ChatOptions,
    devices: DeviceOptions,
    sampling: Sampling,
    config: ConfigPath = None,
    more: _MoreModels = (),
) -> None:
    """Serve models over OpenAI's, Anthropic's and Ollama's APIs, and on a web page.

    With no MODEL it serves those in the config file and the whole library. It prints its URL when
    it is ready. A flag wins over the config file, for every model. -n, --system and the options for
    thinking and sampling are defaults, which a request can override.
    """
    start_workers()
    from ..library.config.reading import config_path, read_config
    from ..library.resolve import path_of
    from ..library.runnable import runnable_model, with_draft_path
    from ..library.servers import ServerRecord, recorded
    from ..server.configuration import Configuration
    from ..server.serving import run_server

    use_config(config)
    typed, files = typed_settings(given), []
    names = _models_among([named.name("serve"), *more]) if named.is_given else []
    if names and server.models_dirs:
        raise OptionError("--models-dir is for a server of the whole library.", "Name no MODEL.")
    has_table = any(map(read_config().find, names))
    if has_table and named.revision:
        raise OptionError(
            "--revision is not for a name in the config file.", "Write REPO@REV there."
        )
    if len(names) == 1 and not (server.alias or has_table):
        file_name = Path(names[0].removesuffix("?download=true")).absolute().name
        typed["alias"] = file_name.removesuffix(".gguf")
    if len(names) == 1 and options.draft_model:
        typed["draft_model"] = with_draft_path(options, terminal).draft_model
    path = config_path().absolute()

    def fetch(name: str, own: ChatOptions) -> "LibraryModel | Path":
        sees = own.finds_projector
        model = runnable_model(name, named.revision, terminal, mmproj=sees, context=own.context)
        files.append(os.path.realpath(path_of(model)))
        return model

    def ready(url: str) -> None:
        with suppress(OSError):  # with no home folder to write in, only `launch` and `ps` miss it
            stack.enter_context(recorded(ServerRecord(url=url, files=files, config=str(path))))
        write_result(f"{url}\n")

    with ExitStack() as stack:
        configuration = Configuration(path, typed, terminal, is_required=bool(config))
        run_server(names, configuration, fetch, terminal, on_ready=ready)


def _models_among(names: list[str]) -> list[str]:
    """Leave out the projectors, imatrices and later shards that a shell's *.gguf gives."""
    from ..model.projector import is_model_name

    models = [name for name in names if not Path(name).is_file() or is_model_name(Path(name).name)]
    return models or names
