"""Writing the answers of streams, and ending those that are not read."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Iterable, Iterator

from bnjax_service.codec.statuses import Overloaded
from bnjax_service.server.calls import Context
from bnjax_service.server.memory import MemoryQuota
from bnjax_service.server.settings import Settings

_CHECK_SECONDS = 0.1
# While others lack memory, a stream ends once it is so many seconds behind this rate of reading.
_MAX_LAG, _MIN_BYTES_A_SECOND = 2, 1 << 20
# How long after a refusal others still count as lacking memory.
_SHORTAGE_SECONDS = 2
# gRPC keeps the last piece of an ended stream until the caller reads it, cancels or disconnects.
_MAX_UNREAD_STREAMS = 32


class Stalled(Overloaded):
    """The caller stopped reading a stream."""


class Downloads:
    """The writes that are under way on one event loop."""

    def __init__(self, quota: MemoryQuota, settings: Settings) -> None:
        self._quota, self._stall_seconds = quota, settings.stall_seconds
        self._loop = asyncio.get_running_loop()
        # When each write began, and how far behind its reader was by then.
        self._writes: dict[asyncio.Timeout, tuple[float, float]] = {}
        self._unread: Counter[str] = Counter()
        self._is_watching = False

    async def write(self, context: Context, messages: Iterable[bytes], lag: float) -> float:
        """Send messages, and return the seconds that the reader now lags. Raises `Stalled`."""
        for message in messages:
            began, timeout = time.monotonic(), asyncio.timeout(None)
            self._writes[timeout] = (began, lag)
            self._watch()
            try:
                async with timeout:
                    await context.write(message)
            except TimeoutError:
                raise Stalled("the stream was ended because its answers were not read") from None
            finally:
                self._writes.pop(timeout, None)
            lag = max(lag + time.monotonic() - began - len(message) / _MIN_BYTES_A_SECOND, 0)
        return lag

    def check_reader(self, context: Context) -> None:
        """Raise `Overloaded` for a connection that has left too many ended streams unread."""
        if self._unread and self._unread[context.peer()] >= _MAX_UNREAD_STREAMS:
            raise Overloaded("this connection has too many unread streams; read or cancel them")

    @contextlib.contextmanager
    def unread(self, context: Context) -> Iterator[None]:
        """Count a stalled stream against its connection for the length of a block."""
        connection = Counter([context.peer()])
        self._unread += connection
        try:
            yield
        finally:
            self._unread -= connection

    def _watch(self) -> None:
        if not self._is_watching:
            self._is_watching = True
            self._loop.call_later(_CHECK_SECONDS, self._end_stalled)

    def _end_stalled(self) -> None:
        now, self._is_watching = time.monotonic(), False
        is_short = now < self._quota.refused_at + _SHORTAGE_SECONDS
        for timeout, (began, lag) in list(self._writes.items()):
            if 0 < self._stall_seconds < now - began or (is_short and now - began + lag > _MAX_LAG):
                del self._writes[timeout]
                timeout.reschedule(self._loop.time())
        if self._writes:
            self._watch()
