"""One connection to an agent. Any thread may call; the event loop carries the frames."""

import asyncio
import contextlib
import re
import threading
from collections.abc import Callable
from concurrent import futures

import prometheus_client
from oslo_context import context
from websockets.asyncio import server
from websockets.exceptions import ConnectionClosed

from nova_nested.common import pki
from nova_nested.compute.exceptions import ChannelClosed
from nova_nested.protocol import messages, wire
from nova_nested.protocol.requests import Request
from nova_nested.sandbox import conversation, text

_CALLS = prometheus_client.Counter("nested_compute_calls", "Calls to hosts", ["request"])
_PROBE_SECONDS = 3
# A close frame has room for 123 bytes.
_REASON_LENGTH = 100


class Channel:
    """One WebSocket, through the gateway. It ends at the host's first breach of the protocol."""

    def __init__(self, socket: server.ServerConnection, certificate: pki.HostCertificate) -> None:
        self.certificate = certificate
        self._socket = socket
        self._loop = asyncio.get_running_loop()
        self._lock = threading.RLock()
        self._conversation = conversation.Conversation()
        self._unanswered: dict[int, futures.Future[conversation.Result]] = {}
        self.is_open = True
        self.offence: str | None = None

    def call(self, request: Request) -> futures.Future[conversation.Result]:
        answer: futures.Future[conversation.Result] = futures.Future()
        with self._lock:
            if len(self._unanswered) >= conversation.MOST_UNANSWERED:
                self.close(wire.Close.TRY_AGAIN, "too many calls are unanswered")
            if not self.is_open:
                answer.set_exception(ChannelClosed())
                return answer
            call = self._conversation.call(request, _request_id())
            _CALLS.labels(type(request).__name__).inc()
            self._unanswered[call.id] = answer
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

    async def listen(self, on_change: Callable[[], None], on_quiet: Callable[[bool], None]) -> None:
        """Listen until the link ends. `on_quiet` gets whether the gateway misses the host."""
        try:
            async for frame in self._socket:
                if not self.is_open:
                    continue
                if isinstance(frame, str):
                    on_quiet(frame == wire.QUIET)
                    continue
                try:
                    self._take(frame, on_change)
                except wire.ProtocolError as error:
                    self.reject(error)
        except ConnectionClosed as closed:
            # Only the gateway speaks on this socket: a host's own close code never gets here.
            if self.is_open and closed.rcvd and closed.rcvd.code == wire.Close.BROKEN_PROTOCOL:
                self.offence = text.clean(closed.rcvd.reason, _REASON_LENGTH)
        finally:
            self._end()

    def _take(self, frame: bytes, on_change: Callable[[], None]) -> None:
        with self._lock:
            if heard := self._conversation.hear(frame):
                call_id, result = heard
                if answer := self._unanswered.pop(call_id, None):
                    answer.set_result(result)
                return
        on_change()

    def _end(self) -> None:
        with self._lock:
            self.is_open = False
            for answer in self._unanswered.values():
                answer.set_exception(ChannelClosed())
            self._unanswered.clear()

    async def _send(self, frame: bytes) -> None:
        with contextlib.suppress(ConnectionClosed):
            await self._socket.send(frame)


def _request_id() -> str | None:
    found = getattr(context.get_current(), "request_id", None) or ""
    return found if re.fullmatch(r"req-[0-9a-f-]{36}", found) else None
