"""One connection to an agent. Any thread may call; the event loop carries the frames."""

import asyncio
import contextlib
import itertools
import threading
from collections.abc import Callable
from concurrent import futures

from websockets.asyncio import server
from websockets.exceptions import ConnectionClosed

from nova_nested import pki
from nova_nested.protocol import messages, wire

_MOST_UNANSWERED = 256


class ChannelClosed(Exception):
    pass


class Channel:
    """A host may send one Answer for each Call, and one Changed for each Describe."""

    def __init__(self, socket: server.ServerConnection, certificate: pki.HostCertificate) -> None:
        self.certificate = certificate
        self._socket = socket
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._ids = itertools.count()
        self._unanswered: dict[int, futures.Future[messages.Result]] = {}
        self._changes_allowed = 0
        self.is_open = True

    def call(self, request: messages.Request) -> futures.Future[messages.Result]:
        answer: futures.Future[messages.Result] = futures.Future()
        with self._lock:
            if len(self._unanswered) >= _MOST_UNANSWERED:
                self.close(wire.Close.TRY_AGAIN, "too many calls are unanswered")
            if not self.is_open:
                answer.set_exception(ChannelClosed())
                return answer
            call = messages.Call(next(self._ids), request)
            self._unanswered[call.id] = answer
            if isinstance(request, messages.Describe):
                # One more may already be on its way, from before this Describe.
                self._changes_allowed = min(self._changes_allowed + 1, 2)
            asyncio.run_coroutine_threadsafe(self._send(wire.encode(call)), self._loop)
        return answer

    def close(self, code: wire.Close, reason: str) -> None:
        self.is_open = False
        asyncio.run_coroutine_threadsafe(self._socket.close(code, reason), self._loop)

    async def listen(self, on_change: Callable[[], None]) -> None:
        """Return when the connection ends. Raise ProtocolError if the host misbehaves."""
        try:
            with contextlib.suppress(ConnectionClosed):
                async for frame in self._socket:
                    message = wire.FROM_HOST.read(frame)
                    if isinstance(message, messages.Answer):
                        self._deliver(message)
                    else:
                        self._count_change()
                        on_change()
        finally:
            with self._lock:
                self.is_open = False
                for answer in self._unanswered.values():
                    answer.set_exception(ChannelClosed())
                self._unanswered.clear()

    def _deliver(self, message: messages.Answer) -> None:
        with self._lock:
            answer = self._unanswered.pop(message.id, None)
        if answer is None:
            raise wire.ProtocolError("an answer to no call")
        answer.set_result(message.result)

    def _count_change(self) -> None:
        with self._lock:
            self._changes_allowed -= 1
            if self._changes_allowed < 0:
                raise wire.ProtocolError("a change announced twice")

    async def _send(self, frame: bytes) -> None:
        with contextlib.suppress(ConnectionClosed):
            await self._socket.send(frame)
