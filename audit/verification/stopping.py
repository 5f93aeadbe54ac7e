"""Test that a short chat has an answer, and ends on a token that unmodified llama.cpp stops on."""

from ...chat import Reply, Thinking
from ...chat.request import Request
from ...chat.runtime import Runtime
from ...eog import llama_cpp_stops
from ...model.model_file import ModelFile
from ...report import GlmtoolError, excerpt
from .outcome import StepResult, judged
from .replies import GREEDY, start_turn

NAME = "stopping"
_MAX_TOKENS = 256
_THOUGHT = 64
# A small or coarse model may ramble on any one question.
_QUESTIONS = ("What is the capital of France?", "Hello!", "What is 2 + 2? Answer in one word.")


def try_chat(model: ModelFile, runtime: Runtime) -> StepResult:
    """Ask short questions until one is answered, and judge the token that ended the answer."""
    stops, tokens = llama_cpp_stops(model.header), model.vocab.tokens
    empty = 0
    for question in _QUESTIONS:
        try:
            reply = _reply(runtime, question)
        except GlmtoolError as error:
            runtime.engine.cancel_all()
            return judged(NAME, False, str(error))
        if (token := reply.stop_token) is not None and not reply.content.strip():
            empty += 1
        elif token is not None:
            detail = f"It answers {excerpt(reply.content, 50)} and ends on {tokens[token]}"
            ending = "." if token in stops else ", where llama.cpp would run on."
            return judged(NAME, token in stops, detail + ending)
    detail = f"None of {len(_QUESTIONS)} short chats ended with an answer in {_MAX_TOKENS} tokens."
    return judged(NAME, False, f"{detail} {empty} ended with nothing said." if empty else detail)


def _reply(runtime: Runtime, question: str) -> Reply:
    request = Request(sampling=GREEDY, thinking=Thinking(budget=_THOUGHT), max_tokens=_MAX_TOKENS)
    turn = start_turn(runtime, question, request)
    while turn.reply is None:
        runtime.engine.step()
        turn.take_events()
    return turn.reply
