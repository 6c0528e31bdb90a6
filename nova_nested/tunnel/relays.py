"""The service's handles on its relay processes."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import prometheus_client
from oslo_log import log

from nova_nested.common import threads
from nova_nested.common.token_bucket import TokenBucket
from nova_nested.protocol.tunnel_frames import HEADER, Kind
from nova_nested.sandbox import text
from nova_nested.tunnel import relay
from nova_nested.wiring.tunnel_rpc import StreamOrder

LOG = log.getLogger(__name__)

_BYTES = prometheus_client.Counter("nested_tunnel_bytes", "Carried for hosts", ["direction"])
_REFUSED = prometheus_client.Counter(
    "nested_tunnel_refused_frames", "Malformed, or for a port that is not their host's"
)
_EXIT_SECONDS, _ORDER_SECONDS, _START_SECONDS = 0.005, 5, 30
_STATUS_BYTES = 2000
# A host decides how often its stream ends.
_LOGS_PER_SECOND, _LOGS_AT_ONCE = 1 / 60, 10


class Relay:
    """The process for one host's streams on one ticket. One that takes no order is ended."""

    def __init__(
        self, order: StreamOrder, options: Any, on_joined: Callable[["Relay"], None]
    ) -> None:
        """It waits for `dial`. `on_joined` is called when the host is first heard on a stream."""
        self.order, self.is_joined = order, False
        self._options, self._on_joined = options, on_joined
        self._has_started = threading.Event()
        self._logs = TokenBucket(_LOGS_PER_SECOND, _LOGS_AT_ONCE)
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.settimeout(_ORDER_SECONDS)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, *_arguments(order.host_id)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env={},
                cwd="/",
                start_new_session=True,
            )
        self.pid = self._process.pid
        threads.start(self._follow)

    @property
    def is_running(self) -> bool:
        return self._process.returncode is None

    def wait_until_started(self) -> None:
        self._has_started.wait(_START_SECONDS)

    def dial(self, order: StreamOrder) -> None:
        """Have the relay dial now, unless it has a stream."""
        self.order = order
        settings = relay.Settings(
            url=order.gateway_url,
            address=order.address,
            authorities=order.authorities,
            home=order.ticket.home,
            secret=order.ticket.secret,
            user=self._options.relay_user,
            bytes_per_second=self._options.host_mbps * 10**6 / 8,
        )
        self._send(msgspec.json.encode(settings))

    def add(self, port_id: str, descriptor: int) -> None:
        self._send(HEADER.pack(Kind.ADD, uuid.UUID(port_id).bytes, 0), descriptor)

    def remove(self, port_id: str) -> None:
        self._send(HEADER.pack(Kind.REMOVE, uuid.UUID(port_id).bytes, 0))

    def ask_for_status(self) -> None:
        self._send(HEADER.pack(Kind.PING, b"", 0))

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        self.is_joined = False

    def _send(self, message: bytes, *descriptors: int) -> None:
        try:
            socket.send_fds(self._control, [message], descriptors)
        except OSError:
            self.end()

    def _follow(self) -> None:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            while self._take_status():
                self._has_started.set()
        self.end()
        self._has_started.set()
        self._control.close()
        assert self._process.stderr
        with self._process.stderr as output:
            words = text.clean(output.read(_STATUS_BYTES).decode(errors="replace")[-200:])
        LOG.info("The relay of host %s has ended. %s", self.order.host_id, words)

    def _take_status(self) -> bool:
        try:
            answer = self._control.recv(_STATUS_BYTES)
        except TimeoutError:
            return True
        if not answer:
            return False
        status = msgspec.json.decode(answer, type=relay.Status)
        _BYTES.labels("from_host").inc(abs(status.counts.received_bytes))
        _BYTES.labels("to_host").inc(abs(status.counts.sent_bytes))
        _REFUSED.inc(abs(status.counts.refused_frames))
        was_joined, self.is_joined = self.is_joined, status.is_joined
        if status.problem and self._logs.spend():
            LOG.info("Host %s has no stream: %s", self.order.host_id, text.clean(status.problem))
        if status.is_joined and not was_joined:
            self._on_joined(self)
        return True


def end_inherited(pid: int, host_id: str) -> None:
    """End the relay that an earlier service started for a host, if that process still is it."""
    folder = Path("/proc", str(pid))

    def is_zombie() -> bool:
        return (folder / "stat").read_bytes().rpartition(b")")[2].split()[0] == b"Z"

    with contextlib.suppress(ProcessLookupError, FileNotFoundError):
        words = (folder / "cmdline").read_text(errors="replace").split("\0")
        if words[1:-1] == _arguments(host_id):
            os.kill(pid, signal.SIGKILL)
            threads.poll(is_zombie, _ORDER_SECONDS, _EXIT_SECONDS)


def _arguments(host_id: str) -> list[str]:
    return ["-P", "-m", relay.__name__, host_id]
