"""A reply as a sequence of thought, text and call blocks, as Messages and Responses need it."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from ...chat import CallAbandoned, CallArguments, CallStart, Content, Reasoning, Reply, ToolCall
from ...chat.events import Event
from ...engine.scores import Score
from .dialect import Exchange

BlockKind = Literal["thought", "text", "call"]


@dataclass
class ReplyBlock:
    """One thought, text or tool call of a reply."""

    kind: BlockKind
    index: int
    pieces: list[str] = field(default_factory=list)
    call_id: str = ""
    name: str = ""
    status: Literal["in_progress", "completed", "incomplete"] = "in_progress"

    @property
    def text(self) -> str:
        """The text so far. For a call, this is its arguments."""
        return "".join(self.pieces)


def blocks_of(reply: Reply) -> list[ReplyBlock]:
    """Split a finished reply into blocks, for a response that is not streamed."""
    blocks: list[ReplyBlock] = []
    prose: dict[BlockKind, str] = {"thought": reply.reasoning_content, "text": reply.content}
    for kind, text in prose.items():
        if text:
            blocks.append(ReplyBlock(kind, len(blocks), [text], status="completed"))
    for call in reply.tool_calls:
        blocks.append(
            ReplyBlock("call", len(blocks), [call.arguments], call.id, call.name, "completed")
        )
    if blocks and blocks[-1].kind != "call" and reply.finish_reason == "length":
        blocks[-1].status = "incomplete"
    return blocks


class BlockExchange(Exchange):
    """An exchange that streams blocks. Each is opened, grown and closed before the next."""

    def __init__(self) -> None:
        self.blocks: list[ReplyBlock] = []

    @abstractmethod
    def opened(self, block: ReplyBlock) -> Iterable[str]: ...

    @abstractmethod
    def grown(self, block: ReplyBlock, text: str) -> Iterable[str]: ...

    @abstractmethod
    def closed(self, block: ReplyBlock) -> Iterable[str]: ...

    @abstractmethod
    def ended(self, reply: Reply) -> Iterable[str]: ...

    def frames(self, event: Event | Score, choice: int) -> Iterator[str]:
        match event:
            case Reasoning(text) | Content(text):
                kind = "thought" if isinstance(event, Reasoning) else "text"
                if not (self._is_open and self.blocks[-1].kind == kind):
                    yield from self._open(ReplyBlock(kind, len(self.blocks)))
                yield from self._grow(text)
            case CallStart(_, id, name):
                yield from self._open(ReplyBlock("call", len(self.blocks), call_id=id, name=name))
            case CallArguments(_, text):
                yield from self._grow(text)
            case ToolCall() | CallAbandoned():
                yield from self._close(is_whole=isinstance(event, ToolCall))
            case Reply():
                yield from self._close(is_whole=event.finish_reason != "length")
                yield from self.ended(event)

    @property
    def _is_open(self) -> bool:
        return bool(self.blocks) and self.blocks[-1].status == "in_progress"

    def _open(self, block: ReplyBlock) -> Iterator[str]:
        yield from self._close(is_whole=True)
        self.blocks.append(block)
        yield from self.opened(block)

    def _grow(self, text: str) -> Iterable[str]:
        self.blocks[-1].pieces.append(text)
        return self.grown(self.blocks[-1], text)

    def _close(self, *, is_whole: bool) -> Iterator[str]:
        if self._is_open:
            self.blocks[-1].status = "completed" if is_whole else "incomplete"
            yield from self.closed(self.blocks[-1])
