"""Joining a user's stream to a server: for a command, for its log, or for its files."""

import functools
import socket
from collections.abc import Callable, Mapping

from nova_nested.agent.container import copying
from nova_nested.agent.errors import AgentError
from nova_nested.agent.runtime import execution, output_log
from nova_nested.agent.runtime.base import Runtime
from nova_nested.agent.state.registry import Registry
from nova_nested.common import pump, threads
from nova_nested.common.process import Process

_Dial = Callable[[], socket.socket]


class UserStreams:
    """Each method refuses, or dials the stream and serves it in a thread."""

    def __init__(self, registry: Registry, runtimes: Mapping[str, Runtime]) -> None:
        self._registry, self._runtimes = registry, runtimes
        self._copies = copying.Copies()

    def execute(self, server_id: str, dial: _Dial) -> None:
        self._awake(server_id)
        runtime = self._runtimes[self._registry.record(server_id).spec.runtime]
        start = functools.partial(runtime.execute, self._registry.places(server_id))
        threads.start(execution.serve, pump.in_the_clear(dial()), start)

    def send_log(self, server_id: str, dial: _Dial) -> None:
        known = self._registry
        places = known.places(known.record(server_id).spec.id)
        log = output_log.path_of(places)
        if places.console_log.exists() and not any(log.parent.glob(f"{log.name}*")):
            raise AgentError(
                "An older agent has started this server, and kept no log with times. "
                "Reboot the server, or use 'openstack console log show'."
            )
        stream = pump.in_the_clear(dial())
        threads.start(output_log.serve, stream, log, lambda: server_id in known.records)

    def copy_files(self, server_id: str, dial: _Dial) -> None:
        if self._registry.record(server_id).spec.runtime != "container":
            raise AgentError("Only a container's files can be copied. Use scp.")
        guest = self._awake(server_id)
        threads.start(self._copies.serve, pump.in_the_clear(dial()), server_id, guest)

    def _awake(self, server_id: str) -> Process:
        record, process = self._registry.record(server_id), self._registry.running(server_id)
        if record.resting or not process:
            raise AgentError("The server is not running. Start it first.")
        return process
