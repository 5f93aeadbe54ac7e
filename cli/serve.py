"""glmtool serve"""

from typing import Annotated

from typer import Option

from ..native.hardware import Hardware
from . import model_options as shared
from .hardware_options import ReadHardware, with_hardware_flags
from .model_options import number
from .terminal import write_result
from .verb import Debug, Revision, running


@with_hardware_flags
def serve(
    model: shared.ModelName = None,
    model_option: shared.ModelOption = None,
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, number(help="0: any that is free.")] = 8080,
    api_key: Annotated[
        str | None, Option(metavar="KEY", envvar="GLMTOOL_API_KEY", help="Require this key.")
    ] = None,
    cors_origin: Annotated[
        list[str] | None,
        Option(metavar="ORIGIN", help="Let this origin's web pages call. May be repeated."),
    ] = None,
    alias: Annotated[
        str | None, Option("-a", "--alias", metavar="NAME", help="The name in /v1/models.")
    ] = None,
    parallel: Annotated[int, number("-np", "--parallel", help="Requests decoded at once.")] = 4,
    max_queue: Annotated[int, number(help="Requests that may wait. More get 429.")] = 64,
    max_body_size: Annotated[int, number(help="In MB. A larger request gets 413.")] = 32,
    think: shared.Think = None,
    reasoning_effort: shared.ReasoningEffort = None,
    thinking_budget: shared.ThinkingBudget = -1,
    wrap_up: shared.WrapUp = "",
    preserve_thinking: shared.PreserveThinking = False,
    chat_template_file: shared.TemplateFile = None,
    template_arguments: shared.TemplateArguments = None,
    format: shared.FormatName = None,
    parse_special: shared.ParseSpecial = False,
    revision: Revision = None,
    context: shared.ContextSize = None,
    threads: shared.Threads = None,
    gpu_layers: shared.GpuLayers = None,
    hardware: ReadHardware = Hardware,
    lookup: shared.Lookup = True,
    temperature: shared.Temperature = None,
    top_k: shared.TopK = None,
    top_p: shared.TopP = None,
    min_p: shared.MinP = None,
    repeat_penalty: shared.RepeatPenalty = None,
    presence_penalty: shared.PresencePenalty = None,
    debug: Debug = False,
) -> None:
    """Serve a model to coding agents, over OpenAI's and Anthropic's APIs.

    It prints its URL when it is ready. The options for thinking and sampling are defaults, which a
    request can override.
    """
    with running(debug) as terminal:
        from ..chat import Sampling
        from ..markup.template import read_template_file
        from ..server import serve
        from .inputs import parse_template_arguments

        name = shared.one_model("serve", model, model_option)
        placement = hardware()
        sampling = Sampling(
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
            repeat_penalty=repeat_penalty,
            presence_penalty=presence_penalty,
        )
        thinking = shared.thinking(
            think, reasoning_effort, thinking_budget, wrap_up, preserve_thinking
        )
        arguments = parse_template_arguments(template_arguments)
        template = read_template_file(chat_template_file) if chat_template_file else None
        serve(
            shared.gguf_path(name, revision, terminal),
            host=host,
            port=port,
            api_key=api_key,
            cors_origins=cors_origin or (),
            alias=alias or shared.short_name(name),
            parallel=parallel,
            max_queue=max_queue,
            max_body_size=max_body_size * 1_000_000,
            context=context,
            threads=threads,
            gpu_layers=gpu_layers,
            hardware=placement,
            lookup=lookup,
            template=template,
            format=format,
            parse_special=parse_special,
            sampling=sampling,
            thinking=thinking,
            template_arguments=arguments,
            on_ready=lambda url: write_result(f"{url}\n"),
            reporter=terminal,
        )
