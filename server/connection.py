"""Drop a connection whose client has stalled. uvicorn itself would wait for ever."""

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol

HEADER_SECONDS = 30.0
UNREAD_SECONDS = 60.0
_SHUTDOWN_SECONDS = 2.0  # less than uvicorn is told to wait, after which it prints tracebacks


class Connection(H11Protocol):
    """An HTTP connection with deadlines for sending headers, and for reading the response."""

    _header_timer: asyncio.TimerHandle | None = None
    _reader_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._time_headers()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._time_headers()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._reader_timer = self._drop_after(UNREAD_SECONDS)

    def resume_writing(self) -> None:
        super().resume_writing()
        _cancel(self._reader_timer)

    def shutdown(self) -> None:
        super().shutdown()
        self._drop_after(_SHUTDOWN_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        _cancel(self._header_timer, self._reader_timer)

    def _time_headers(self) -> None:
        """Time what arrives between requests: headers, or the rest of a body that was refused."""
        if self.cycle and not self.cycle.response_complete:
            _cancel(self._header_timer)
            self._header_timer = None
        elif self._header_timer is None:
            self._header_timer = self._drop_after(HEADER_SECONDS)

    def _drop_after(self, seconds: float) -> asyncio.TimerHandle:
        return self.loop.call_later(seconds, self.transport.abort)


def _cancel(*timers: asyncio.TimerHandle | None) -> None:
    for timer in filter(None, timers):
        timer.cancel()
