"""Making this machine's taps and relays match the journal of ports."""

import contextlib
import dataclasses
import functools
import os
import threading
from collections.abc import Iterable, Mapping
from typing import Any

import prometheus_client
from oslo_log import log

from nova_nested.db import engine, records, tunnels
from nova_nested.tunnel import switch as switches
from nova_nested.tunnel.relay_table import RelayTable
from nova_nested.wiring.tunnel_rpc import StreamOrder

LOG = log.getLogger(__name__)

_FAILURES = prometheus_client.Counter("nested_tunnel_failures", "Ports not plugged or unplugged")


@dataclasses.dataclass
class _Held:
    """A port that may have devices here."""

    vif: switches.Vif
    # None until it is plugged in whole.
    descriptor: int | None = None


class Ports:
    """The journal alone says whose a port is. No host, and no call, can say otherwise."""

    def __init__(self, database: engine.Database, switch: switches.Switch, options: Any) -> None:
        self._database, self._switch, self._name = database, switch, options.host
        self._held = {port_id: _Held(vif) for port_id, vif in switch.noted().items()}
        self.relays = RelayTable(options)
        # One port is changed at a time, which may be slow. Relays have a lock of their own.
        self._changing = threading.Lock()

    def take_over(self) -> None:
        """Replace the relays that the last service has left, one at a time."""
        for note in self.relays.inherited():
            host_id = note.order.host_id
            with self._database.transaction() as connection:
                wanted = tunnels.ports(connection, host_id=host_id, tunnel_host=self._name)
                sessions = tunnels.sessions(connection, [host_id])
            if wanted and _is_admitted(note.order, sessions):
                self.relays.replace(note, functools.partial(self._reopen, wanted))
            else:
                self.relays.discard(note)

    def connect(self, order: StreamOrder) -> None:
        """Open a host's stream, unless the order is from a worker that has lost the host."""
        with self._database.transaction() as connection:
            sessions = tunnels.sessions(connection, [order.host_id])
        if _is_admitted(order, sessions) and sessions[order.host_id].epoch == order.epoch:
            self.relays.connect(order)

    def refresh(self, port_id: str) -> bool:
        """Bring a port's tap up to date, and return whether it has one."""
        if self.relays.is_suspended:
            return False
        with self._changing:
            with self._database.transaction() as connection:
                found = tunnels.ports(connection, port_id=port_id, tunnel_host=self._name)
            try:
                self._change(port_id, found[0] if found else None)
            except Exception as error:
                LOG.error("Cannot plug or unplug port %s: %s", port_id, error)
                _FAILURES.inc()
                return False
            return bool(found)

    def review(self) -> list[str]:
        """Take from each host what it has lost. Return the ports that need `refresh`."""
        orders, holders = self.relays.orders(), self.relays.holders()
        with self._database.transaction() as connection:
            wanted = {p.port_id: p for p in tunnels.ports(connection, tunnel_host=self._name)}
            sessions = tunnels.sessions(connection, {each.host_id for each in orders})
        # This needs neither a worker nor the switch, which may hang.
        for order in orders:
            if not _is_admitted(order, sessions):
                self.relays.end(order)
        for port_id, host_id in holders.items():
            if port_id not in wanted or wanted[port_id].host_id != host_id:
                self.relays.take(port_id)
        self.relays.tend({each.host_id for each in wanted.values()})
        held, holders = dict(self._held), self.relays.holders()
        return [
            port_id
            for port_id in held.keys() | wanted.keys()
            if port_id not in holders or not _is_plugged_as(held.get(port_id), wanted.get(port_id))
        ]

    def unplug_all(self) -> None:
        for note in self.relays.inherited():
            self.relays.discard(note)
        for port_id in list(self._held):
            self._change(port_id, None)

    def _reopen(self, bindings: Iterable[records.PortBinding]) -> dict[str, int]:
        """Open the taps that an earlier service has left as they should be, by port ID."""
        opened = {}
        for each in bindings:
            held = self._held.get(each.port_id)
            if held and held.descriptor is None and held.vif == _vif_of(each):
                with contextlib.suppress(OSError):
                    opened[each.port_id] = held.descriptor = self._switch.reopen(held.vif)
        return opened

    def _change(self, port_id: str, binding: records.PortBinding | None) -> None:
        self._reopen([binding] if binding else [])
        held = self._held.get(port_id)
        if held and not _is_plugged_as(held, binding):
            self.relays.take(port_id)
            descriptor, held.descriptor = held.descriptor, None
            try:
                self._switch.unplug(held.vif)
            finally:
                if descriptor is not None:
                    os.close(descriptor)
            LOG.info("Unplugged port %s", port_id)
            del self._held[port_id]
        if binding:
            held = self._held.setdefault(port_id, _Held(_vif_of(binding)))
            if held.descriptor is None:
                held.descriptor = self._switch.plug(held.vif)
                LOG.info("Plugged port %s of server %s", port_id, binding.server_id)
            self.relays.give(port_id, binding.host_id, held.descriptor)


def _is_admitted(order: StreamOrder, sessions: Mapping[str, tunnels.Session]) -> bool:
    session = sessions.get(order.host_id)
    return session is not None and session.key_fingerprint == order.key_fingerprint


def _is_plugged_as(held: _Held | None, binding: records.PortBinding | None) -> bool:
    if held is None or binding is None or held.descriptor is None:
        return False
    return held.vif == _vif_of(binding) and all(map(switches.is_up, held.vif.devices))


def _vif_of(binding: records.PortBinding) -> switches.Vif:
    assert binding.tap
    port = binding.port
    return switches.Vif(port.id, binding.server_id, port.mac, port.mtu, binding.tap)
