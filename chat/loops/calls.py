"""Find the calls that only repeat earlier ones of the same reply."""

from collections import defaultdict

from ...markup.reply.events import CallAbandoned, CallArguments, CallStart, ToolCall


class RepeatedCalls:
    """Follows a reply's events. A stream holds back repeated calls, since they may be a loop."""

    def __init__(self) -> None:
        self._made: defaultdict[str, set[str]] = defaultdict(set)
        self._rests: list[str] = []
        """What the open call has yet to write, to equal each earlier one that it still may."""
        self.since: int | None = None
        """The index of the event from which every call is a repeat, as far as it is written."""

    def see(self, index: int, event: object) -> None:
        """Add the reply's next event."""
        match event:
            case CallStart(name=name):
                self._rests = list(self._made[name])
                self.since = (self.since or index) if self._rests else None
            case CallArguments(text=text):
                self._rests = [rest[len(text) :] for rest in self._rests if rest.startswith(text)]
                self.since = self.since if self._rests else None
            case ToolCall(name=name, arguments=arguments) if arguments not in self._made[name]:
                self._made[name].add(arguments)
                self.since = None
            case CallAbandoned():
                self.since = None
