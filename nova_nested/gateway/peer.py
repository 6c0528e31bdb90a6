"""The limits above TLS: a WebSocket connection whose every frame is paid for."""

import asyncio
import time
from typing import Any

from websockets.asyncio import server
from websockets.frames import CloseCode, Frame, Opcode

from nova_nested.gateway import connection_limits

HANDSHAKE_SECONDS = 10

_MESSAGE_COST = 4
# Pings, pongs and fragments, of which an agent needs next to none.
_OTHER_FRAME_COST = 20
# The largest answer to one call, in KiB.
_ANSWER_ALLOWANCE = 256
# One read can hold tens of thousands of frames, so it is parsed a little at a time.
_SLICE_BYTES = 2048
_OFFENCES: dict[int, str] = {
    CloseCode.PROTOCOL_ERROR: "a malformed frame",
    CloseCode.INVALID_DATA: "a malformed frame",
    CloseCode.MESSAGE_TOO_BIG: "a message over the size limit",
}


class Peer(server.ServerConnection):
    """A host's or a stranger's WebSocket connection."""

    meter: connection_limits.MeteredSocket

    def __init__(
        self, *arguments: Any, entrance: connection_limits.LimitedListener, **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        self._entrance = entrance
        self.heard_at = time.monotonic()

    @property
    def certificate(self) -> bytes:
        """The peer's certificate. Empty unless the TLS handshake has verified one."""
        return self.transport.get_extra_info("ssl_object").getpeercert(binary_form=True) or b""

    @property
    def identity(self) -> object:
        return self.transport.get_extra_info("peercert")["subject"]

    @property
    def offence(self) -> str | None:
        """The rule whose breach ended the connection, if one did."""
        if self.meter.is_overdrawn:
            return "a flood of data that was not asked for"
        sent = self.protocol.close_sent
        return _OFFENCES.get(sent.code) if sent else None

    def expect_answer(self) -> None:
        self.meter.allowance.earn(_ANSWER_ALLOWANCE)

    async def handshake(self, *arguments: Any, **options: Any) -> None:
        # In place of the library's limit, which a download could not extend.
        async with asyncio.timeout(HANDSHAKE_SECONDS) as self._deadline:
            await super().handshake(*arguments, **options)

    def allow_seconds(self, seconds: float) -> None:
        """Give the answer to this request that long, from now."""
        self._deadline.reschedule(self.loop.time() + seconds)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.meter = self._entrance.inside[transport.get_extra_info("socket").fileno()]
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self.heard_at = time.monotonic()
        for start in range(0, len(data), _SLICE_BYTES):
            super().data_received(data[start : start + _SLICE_BYTES])
            if self.meter.is_overdrawn:
                self.transport.abort()
                return

    def process_event(self, event: Any) -> None:
        if isinstance(event, Frame):
            is_whole = event.opcode is Opcode.BINARY and event.fin
            if not self.meter.charge(_MESSAGE_COST if is_whole else _OTHER_FRAME_COST):
                return
        super().process_event(event)
