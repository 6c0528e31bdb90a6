"""Noticing hosts that have fallen silent, with one timer for all the links."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Iterator

from websockets.asyncio.connection import Connection
from websockets.protocol import State

from nova_nested.gateway.peer import Peer
from nova_nested.protocol import wire

_SWEEP_SECONDS = 0.25
# Of the time that a host may be quiet, the part that it has to answer a ping.
_ANSWER_SHARE = 0.4


@dataclasses.dataclass
class _Link:
    compute: Connection
    pinged_at: float = 0
    is_quiet: bool = False


class Silence:
    """Pings idle links, tells the worker of quiet ones, and cuts dead ones."""

    def __init__(self, quiet_after: float, cut_after: float) -> None:
        self._to_answer = quiet_after * _ANSWER_SHARE
        self._ping_after = quiet_after - self._to_answer
        self._cut_after = cut_after
        self._links: dict[Peer, _Link] = {}

    @contextlib.contextmanager
    def watching(self, host: Peer, compute: Connection) -> Iterator[None]:
        self._links[host] = _Link(compute)
        try:
            yield
        finally:
            del self._links[host]

    def cut_all(self) -> None:
        for host in self._links:
            host.transport.abort()

    async def watch_forever(self) -> None:
        while True:
            slept_at = time.monotonic()
            await asyncio.sleep(_SWEEP_SECONDS)
            now = time.monotonic()
            # After a stall of our own, the hosts' answers may be waiting to be read.
            if now - slept_at < _SWEEP_SECONDS + self._to_answer / 2:
                for host, link in self._links.items():
                    self._look(host, link, now)

    def _look(self, host: Peer, link: _Link, now: float) -> None:
        if host.heard_at >= link.pinged_at or not host.transport.is_reading():
            _announce(link, is_quiet=False)
            if now - host.heard_at > self._ping_after and host.protocol.state is State.OPEN:
                link.pinged_at = now
                host.protocol.send_ping(b"")
                host.send_data()
        elif now - link.pinged_at > self._cut_after:
            host.transport.abort()
        elif now - link.pinged_at > self._to_answer:
            _announce(link, is_quiet=True)


def _announce(link: _Link, is_quiet: bool) -> None:
    if link.is_quiet != is_quiet and link.compute.protocol.state is State.OPEN:
        link.is_quiet = is_quiet
        link.compute.protocol.send_text((wire.QUIET if is_quiet else wire.HEARD).encode())
        link.compute.send_data()
