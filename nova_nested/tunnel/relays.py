"""The service's handles on its relay processes."""

import contextlib
import json
import socket
import subprocess
import sys
import uuid
from typing import Any

import msgspec
import prometheus_client
from oslo_log import log

from nova_nested.common import threads
from nova_nested.protocol.tunnel_frames import HEADER, Kind
from nova_nested.sandbox import text
from nova_nested.tunnel import relay
from nova_nested.tunnel.tunnel_end import Counts
from nova_nested.wiring.tunnel_rpc import StreamOrder

LOG = log.getLogger(__name__)

_BYTES = prometheus_client.Counter("nested_tunnel_bytes", "Carried for hosts", ["direction"])
_REFUSED = prometheus_client.Counter(
    "nested_tunnel_refused_frames", "Malformed, or for a port that is not their host's"
)
_ORDER_SECONDS = 5
_WORDS_BYTES = 500


class Relay:
    """The process for one host's stream. One that does not take an order is ended."""

    def __init__(self, order: StreamOrder, options: Any) -> None:
        self.session, self._host_id = (order.key_fingerprint, order.epoch), order.host_id
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.settimeout(_ORDER_SECONDS)
        settings = {
            "url": order.gateway_url,
            "address": order.address,
            "authorities": order.authorities,
            "home": order.ticket.home,
            "secret": order.ticket.secret.hex(),
            "user": options.relay_user,
            "bytes_per_second": options.host_mbps * 10**6 / 8,
        }
        self._control.send(json.dumps(settings).encode())
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", relay.__name__, order.host_id],
                stdin=theirs.fileno(),
                stderr=subprocess.PIPE,
                env={},
                cwd="/",
            )
        threads.start(self._follow)

    @property
    def is_running(self) -> bool:
        return self._process.returncode is None

    def add(self, port_id: str, descriptor: int) -> None:
        self._order(Kind.ADD, uuid.UUID(port_id).bytes, descriptor)

    def remove(self, port_id: str) -> None:
        self._order(Kind.REMOVE, uuid.UUID(port_id).bytes)

    def confirm(self) -> None:
        """Tell the relay that its ports are still the right ones."""
        self._order(Kind.PING, b"")

    def end(self) -> None:
        self._process.kill()
        self._process.wait()

    def _order(self, kind: Kind, port: bytes, *descriptors: int) -> None:
        try:
            socket.send_fds(self._control, [HEADER.pack(kind, port, 0)], descriptors)
        except OSError:
            self.end()

    def _follow(self) -> None:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            while self._count():
                pass
        assert self._process.stderr
        with self._process.stderr as output:
            words = output.read(_WORDS_BYTES).decode(errors="replace")
        self.end()
        self._control.close()
        LOG.info("The stream of host %s is over: %s", self._host_id, text.clean(words) or "cut")

    def _count(self) -> bool:
        try:
            answer = self._control.recv(_WORDS_BYTES)
        except TimeoutError:
            return True
        if answer:
            counts = msgspec.json.decode(answer, type=Counts)
            _BYTES.labels("from_host").inc(abs(counts.received_bytes))
            _BYTES.labels("to_host").inc(abs(counts.sent_bytes))
            _REFUSED.inc(abs(counts.refused_frames))
        return bool(answer)
