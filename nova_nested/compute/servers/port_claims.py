"""The published ports of the servers that are arriving on one host."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import msgspec
from nova import context as nova_context

from nova_nested.common import host_ports
from nova_nested.compute.exceptions import HostError, Refused
from nova_nested.compute.host import nova_records
from nova_nested.compute.host.context import HostContext
from nova_nested.protocol.published_ports import CheckPorts
from nova_nested.protocol.settings import PublishedPort
from nova_nested.server_settings import container_config

# The statuses of a cold move whose server has yet to arrive.
_ON_ITS_WAY = ("pre-migrating", "migrating", "post-migrating")


class PortClaims:
    """The host knows the ports of the servers that it has. This knows those that are to come."""

    def __init__(self, host: HostContext) -> None:
        self._host, self._lock = host, threading.Lock()
        self._claims: dict[str, frozenset[str]] = {}
        # Those whose claim lasts as long as their move, which may end on another worker.
        self._moving: set[str] = set()

    def claim(self, server: Any) -> None:
        """Claim the server's ports, or raise Refused. `held` or `keep_for_move` must follow."""
        settings = container_config.of_user_data(server.user_data)
        if not settings or not settings.ports:
            return
        wanted = frozenset(map(host_ports.name_of, settings.ports))
        with self._lock:
            for other in self._moving - {server.uuid}:
                if not self._is_on_its_way(other):
                    self._release(other)
            others = (ports for other, ports in self._claims.items() if other != server.uuid)
            if taken := wanted & frozenset().union(*others):
                raise Refused(
                    "Another server that is arriving on the host has port "
                    f"{host_ports.listed(taken)}. Try again, or publish another port."
                )
            self._claims[server.uuid] = wanted
            self._moving.discard(server.uuid)
        ports = msgspec.convert(settings.ports, tuple[PublishedPort, ...], from_attributes=True)
        try:
            self._host.link.tell(CheckPorts(server.uuid, ports))
        except HostError as error:
            with self._lock:
                self._release(server.uuid)
            raise Refused(str(error)) from None

    @contextlib.contextmanager
    def held(self, server_id: str) -> Iterator[None]:
        """Keep a claim until the host has the server, or its arrival has failed."""
        try:
            yield
        finally:
            with self._lock:
                self._release(server_id)

    def keep_for_move(self, server_id: str) -> None:
        with self._lock:
            if server_id in self._claims:
                self._moving.add(server_id)

    def _release(self, server_id: str) -> None:
        self._claims.pop(server_id, None)
        self._moving.discard(server_id)

    def _is_on_its_way(self, server_id: str) -> bool:
        move = nova_records.latest_move(nova_context.get_admin_context(), server_id)
        is_to_here = move is not None and move.dest_compute in (None, self._host.name)
        return is_to_here and move.status in _ON_ITS_WAY
