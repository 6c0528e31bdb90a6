"""The process that copies frames between ports' taps and the stream to one tunnel service.

It dials again on its ticket whenever the stream ends, for as long as it has a port to carry.
"""

import contextlib
import hashlib
import os
import signal
import socket
import time
from pathlib import Path

from nova_nested.agent import config
from nova_nested.agent.errors import AgentError
from nova_nested.agent.link import identity, relays, streams
from nova_nested.agent.network import devices
from nova_nested.common import files
from nova_nested.common.process import Process
from nova_nested.protocol import dialing, messages
from nova_nested.protocol.tunnel_frames import Kind
from nova_nested.tunnel import tap
from nova_nested.tunnel.tunnel_end import STEADY_SECONDS, TunnelEnd

# A port is named before its server starts, and its tap is made anew with each start.
_LOOK_SECONDS = 0.05
# Well over the longest wait of a restart policy, during which a port has no tap.
_ABSENT_SECONDS = 600
# A relay without a stream sees this often whether it is still needed.
_NEED_SECONDS = 2
_DIAL_NOW = signal.SIGUSR1


def start(settings: config.Config, who: identity.Identity, ticket: messages.Ticket) -> None:
    """Start a relay, and return once its stream is open. One that has the ticket dials at once."""
    if running := Process.recall(_process_file(settings, ticket)):
        running.send(_DIAL_NOW)
    else:
        relays.start(__name__, relays.Orders(who, ticket))


class Relay:
    """The streams of one ticket, and the ports that they have named."""

    def __init__(self, settings: config.Config, orders: relays.Orders) -> None:
        self._settings, self._who, self._ticket = settings, orders.who, orders.ticket
        # When each port was last known to be this relay's.
        self._ports: dict[bytes, float] = {}

    def run(self, first: socket.socket) -> None:
        stream: socket.socket | None = first
        redial = dialing.Redial()
        while stream or self._is_needed():
            opened_at = None
            try:
                with stream or self._dial() as opened:
                    stream, opened_at = None, time.monotonic()
                    self._carry(opened)
            except (OSError, AgentError) as error:
                if opened_at and time.monotonic() - opened_at > STEADY_SECONDS:
                    redial = dialing.Redial()
                else:
                    self._pause(redial.pause_after(error))

    def _dial(self) -> socket.socket:
        # The agent renews the certificate.
        with contextlib.suppress(AgentError):
            self._who = identity.load(self._settings) or self._who
        return streams.dial_once(self._who, self._ticket)

    def _pause(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and self._is_needed():
            if signal.sigtimedwait([_DIAL_NOW], min(left, _NEED_SECONDS)):
                return

    def _is_needed(self) -> bool:
        """Whether a port may still wait for this relay, which holds no tap just now."""
        now, has_servers = time.monotonic(), any(self._settings.state_dir.glob("servers/*"))
        for port, seen_at in list(self._ports.items()):
            name = devices.carrier_name_of(port.hex())
            if _is_open(name):
                del self._ports[port]
            elif devices.is_up(name):
                self._ports[port] = now
            elif not has_servers or now - seen_at > _ABSENT_SECONDS:
                del self._ports[port]
        return bool(self._ports)

    def _carry(self, stream: socket.socket) -> None:
        """Carry frames until the stream ends in OSError. The taps are then free for any relay."""
        named: set[bytes] = set()

        def note(kind: int, port: bytes) -> None:
            if kind == Kind.ADD:
                named.add(port)
            elif kind == Kind.REMOVE:
                named.discard(port)
                self._ports.pop(port, None)
                end.remove(port)

        end, looked_at = TunnelEnd(stream, note), 0.0
        try:
            while True:
                now = time.monotonic()
                lacks_some = len(end.taps) < len(named)
                if lacks_some and now >= looked_at + _LOOK_SECONDS:
                    looked_at = now
                    for port in named - end.taps.keys():
                        _open(end, port)
                end.step(_LOOK_SECONDS if lacks_some else 1)
        finally:
            end.close()
            self._ports |= dict.fromkeys(named, time.monotonic())


def _open(end: TunnelEnd, port: bytes) -> None:
    # Opening a tap that is not there would make one. Another relay may still have it.
    if devices.is_up(name := devices.carrier_name_of(port.hex())):
        with contextlib.suppress(OSError):
            end.add(port, tap.open_for_tunnel(name))


def _is_open(name: str) -> bool:
    """Whether a process has this tap, which only then has a carrier."""
    with contextlib.suppress(OSError):
        return Path("/sys/class/net", name, "carrier").read_text().strip() == "1"
    return False


def _process_file(settings: config.Config, ticket: messages.Ticket) -> Path:
    return settings.run_dir / f"tunnel-{hashlib.sha256(ticket.secret).hexdigest()[:16]}"


def main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [_DIAL_NOW])
    files.raise_open_limit()
    settings = config.load()
    orders, stream = relays.open_stream()
    file = _process_file(settings, orders.ticket)
    # Two relays with one ticket would end each other's streams for ever.
    if lock := files.try_lock(file):
        with lock:
            Process(os.getpid()).remember(file)
            Relay(settings, orders).run(stream)
            file.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
