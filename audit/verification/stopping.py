"""Test that a short chat has an answer, and ends on a token that unmodified llama.cpp stops on."""

from ...chat import Chat, Sampling, Thinking
from ...eog import llama_cpp_stops
from ...model.model_file import ModelFile
from ...options.running import DeviceOptions
from ...report import GlmtoolError, Reporter, excerpt
from .outcome import StepResult, judged, skipped

NAME = "stopping"
_MAX_TOKENS = 256
_CONTEXT = 2048
_THOUGHT = 64
# A small or coarse model may ramble on any one question.
_QUESTIONS = ("What is the capital of France?", "Hello!", "What is 2 + 2? Answer in one word.")


def try_chat(model: ModelFile, devices: DeviceOptions, reporter: Reporter) -> StepResult:
    """Ask short questions until one is answered, and judge the token that ended the answer."""
    if model.template is None:
        return skipped(NAME, "It has no chat template.")
    stops, tokens = llama_cpp_stops(model.header), model.vocab.tokens
    with Chat(
        model.path,
        context=_CONTEXT,
        threads=devices.threads,
        gpu_layers=devices.gpu_layers,
        hardware=devices.hardware,
        reporter=_ProgressOnly(reporter),
    ) as chat:
        empty = 0
        for question in _QUESTIONS:
            try:
                reply = chat.reply(
                    [{"role": "user", "content": question}],
                    sampling=Sampling(temperature=0, loop_guard=False),
                    thinking=Thinking(budget=_THOUGHT),
                    max_tokens=_MAX_TOKENS,
                )
            except GlmtoolError as error:
                return judged(NAME, False, str(error))
            if (token := reply.stop_token) is not None and not reply.content.strip():
                empty += 1
            elif token is not None:
                detail = f"It answers {excerpt(reply.content, 50)} and ends on {tokens[token]}"
                ending = "." if token in stops else ", where llama.cpp would run on."
                return judged(NAME, token in stops, detail + ending)
    detail = f"None of {len(_QUESTIONS)} short chats ended with an answer in {_MAX_TOKENS} tokens."
    return judged(NAME, False, f"{detail} {empty} ended with nothing said." if empty else detail)


class _ProgressOnly(Reporter):
    """Shows progress and drops chat's notices, which would repeat what `verify` reports."""

    def __init__(self, reporter: Reporter) -> None:
        self.progress = reporter.progress
