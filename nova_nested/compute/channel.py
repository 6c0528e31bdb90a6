"""One connection to an agent. Any thread may call; the event loop carries the frames."""

import asyncio
import contextlib
import itertools
import re
import threading
from collections.abc import Callable
from concurrent import futures

import prometheus_client
from oslo_context import context
from websockets.asyncio import server
from websockets.exceptions import ConnectionClosed

from nova_nested import pki
from nova_nested.protocol import messages, wire
from nova_nested.sandbox import text

_CALLS = prometheus_client.Counter("nested_compute_calls", "Calls to hosts", ["request"])
_MOST_UNANSWERED = 256
_PROBE_SECONDS = 3
# A close frame has room for 123 bytes.
_REASON_LENGTH = 100


class ChannelClosed(Exception):
    pass


class Channel:
    """A host may send one Answer for each Call, and one Changed for each Describe."""

    def __init__(self, socket: server.ServerConnection, certificate: pki.HostCertificate) -> None:
        self.certificate = certificate
        self._socket = socket
        self._loop = asyncio.get_running_loop()
        self._lock = threading.RLock()
        self._ids = itertools.count()
        self._unanswered: dict[int, futures.Future[messages.Result]] = {}
        self._changes_allowed = 0
        self.is_open = True
        # The gateway has not heard from the host for some seconds.
        self.is_quiet = False
        self.offence: str | None = None

    def call(self, request: messages.Request) -> futures.Future[messages.Result]:
        answer: futures.Future[messages.Result] = futures.Future()
        with self._lock:
            if len(self._unanswered) >= _MOST_UNANSWERED:
                self.close(wire.Close.TRY_AGAIN, "too many calls are unanswered")
            if not self.is_open:
                answer.set_exception(ChannelClosed())
                return answer
            call = messages.Call(next(self._ids), request, _request_id())
            _CALLS.labels(type(request).__name__).inc()
            self._unanswered[call.id] = answer
            if isinstance(request, messages.Describe):
                # One more may already be on its way, from before this Describe.
                self._changes_allowed = min(self._changes_allowed + 1, 2)
            asyncio.run_coroutine_threadsafe(self._send(wire.encode(call)), self._loop)
        return answer

    async def responds(self) -> bool:
        """Whether an agent is still at the other end."""
        answer = asyncio.wrap_future(self.call(messages.Describe()))
        answer.add_done_callback(lambda done: done.exception())
        await asyncio.wait([answer], timeout=_PROBE_SECONDS)
        return answer.done() and not answer.exception()

    def wait_for_response(self) -> bool:
        return asyncio.run_coroutine_threadsafe(self.responds(), self._loop).result()

    def close(self, code: wire.Close, reason: str) -> None:
        self._end()
        asyncio.run_coroutine_threadsafe(wire.hang_up(self._socket, code, reason), self._loop)

    def reject(self, offence: object) -> None:
        self.offence = text.clean(offence, _REASON_LENGTH)
        self.close(wire.Close.BROKEN_PROTOCOL, self.offence)

    async def listen(self, on_change: Callable[[], None], on_quiet: Callable[[], object]) -> None:
        """Return when the connection has ended."""
        try:
            async for frame in self._socket:
                if not self.is_open:
                    continue
                if isinstance(frame, str):
                    self.is_quiet = frame == wire.QUIET
                    (on_quiet if self.is_quiet else on_change)()
                    continue
                try:
                    self._take(wire.FROM_HOST.read(frame), on_change)
                except wire.ProtocolError as error:
                    self.reject(error)
        except ConnectionClosed as closed:
            # Only the gateway speaks on this socket: a host's own close code never gets here.
            if self.is_open and closed.rcvd and closed.rcvd.code == wire.Close.BROKEN_PROTOCOL:
                self.offence = text.clean(closed.rcvd.reason, _REASON_LENGTH)
        finally:
            self._end()

    def _take(self, message: messages.Message, on_change: Callable[[], None]) -> None:
        if isinstance(message, messages.Answer):
            self._deliver(message)
        else:
            self._count_change()
            on_change()

    def _end(self) -> None:
        with self._lock:
            self.is_open = False
            for answer in self._unanswered.values():
                answer.set_exception(ChannelClosed())
            self._unanswered.clear()

    def _deliver(self, message: messages.Answer) -> None:
        with self._lock:
            answer = self._unanswered.pop(message.id, None)
            if answer:
                answer.set_result(message.result)
            elif self.is_open:
                raise wire.ProtocolError("an answer to no call")

    def _count_change(self) -> None:
        with self._lock:
            self._changes_allowed -= 1
            if self._changes_allowed < 0:
                raise wire.ProtocolError("a change announced twice")

    async def _send(self, frame: bytes) -> None:
        with contextlib.suppress(ConnectionClosed):
            await self._socket.send(frame)


def _request_id() -> str | None:
    found = getattr(context.get_current(), "request_id", None) or ""
    return found if re.fullmatch(r"req-[0-9a-f-]{36}", found) else None
