"""Making this machine's taps and relays match the journal of ports."""

import dataclasses
import os
import threading
from typing import Any

import prometheus_client
from oslo_log import log

from nova_nested.db import engine, records, tunnels
from nova_nested.tunnel import switch as switches
from nova_nested.tunnel.relays import Relay
from nova_nested.wiring.tunnel_rpc import StreamOrder

LOG = log.getLogger(__name__)

_PORTS = prometheus_client.Gauge("nested_tunnel_ports", "Ports that have a tap here")
_STREAMS = prometheus_client.Gauge("nested_tunnel_streams", "Hosts that have a stream here")
_FAILURES = prometheus_client.Counter("nested_tunnel_failures", "Ports not plugged or unplugged")


@dataclasses.dataclass
class _Held:
    """A port that may have devices here."""

    vif: switches.Vif
    # None until it is plugged in whole.
    descriptor: int | None = None
    # The one host that gets its frames.
    host_id: str | None = None


class Ports:
    """The journal alone says whose a port is. No host, and no call, can say otherwise."""

    def __init__(self, database: engine.Database, switch: switches.Switch, options: Any) -> None:
        self._database, self._switch, self._options = database, switch, options
        self._held = {port_id: _Held(vif) for port_id, vif in switch.noted().items()}
        self._relays: dict[str, Relay] = {}
        # One port is changed at a time, which may be slow. Relays have a lock of their own.
        self._changing, self._lock = threading.Lock(), threading.Lock()
        _PORTS.set_function(lambda: sum(bool(e.host_id) for e in list(self._held.values())))
        _STREAMS.set_function(lambda: sum(e.is_running for e in list(self._relays.values())))

    def connect(self, order: StreamOrder) -> None:
        """Open a host's stream, in place of any that it has."""
        with self._lock:
            if former := self._relays.get(order.host_id):
                former.end()
            self._relays[order.host_id] = relay = Relay(order, self._options)
            for port_id, held in list(self._held.items()):
                if _is_for(held, order.host_id) and held.descriptor is not None:
                    relay.add(port_id, held.descriptor)

    def refresh(self, port_id: str) -> bool:
        """Bring a port's tap up to date, and return whether it has one."""
        with self._changing:
            with self._database.transaction() as connection:
                found = tunnels.ports(connection, port_id=port_id, tunnel_host=self._options.host)
            try:
                self._change(port_id, found[0] if found else None)
            except Exception as error:
                LOG.error("Cannot plug or unplug port %s: %s", port_id, error)
                _FAILURES.inc()
                return False
            return bool(found)

    def review(self) -> list[str]:
        """Take from each host what it has lost. Return the ports that need `refresh`."""
        with self._lock:
            relays, held = dict(self._relays), {i: e.host_id for i, e in list(self._held.items())}
        with self._database.transaction() as connection:
            wanted = {
                p.port_id: p for p in tunnels.ports(connection, tunnel_host=self._options.host)
            }
            sessions = tunnels.sessions(connection, list(relays))
        due = [i for i in held.keys() | wanted.keys() if not self._is_as(i, wanted.get(i))]
        # Without word from here a relay soon ends, even if this machine's switch hangs.
        outdated = {held.get(i) for i in due if i not in wanted or wanted[i].host_id != held.get(i)}
        with self._lock:
            for host_id, relay in relays.items():
                # A worker cuts its own streams, unless it has crashed.
                if sessions.get(host_id) != relay.session:
                    relay.end()
                elif relay.is_running and host_id not in outdated:
                    relay.confirm()
            self._relays = {i: each for i, each in self._relays.items() if each.is_running}
        return due

    def unplug_all(self) -> None:
        for port_id in list(self._held):
            self._change(port_id, None)

    def _is_as(self, port_id: str, binding: records.PortBinding | None) -> bool:
        held = self._held.get(port_id)
        if held is None or binding is None:
            return held is None and binding is None
        return held.host_id == binding.host_id and _is_plugged_as(held, binding)

    def _change(self, port_id: str, binding: records.PortBinding | None) -> None:
        held = self._held.get(port_id)
        if held and not (binding and _is_plugged_as(held, binding)):
            self._hand_to(held, None)
            # After a restart of the service all but the tap is there, and Neutron sees no change.
            is_left = held.descriptor is None and switches.exists(held.vif.devices[1])
            if not (is_left and binding and held.vif == _vif_of(binding)):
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
            self._hand_to(held, binding.host_id)

    def _hand_to(self, held: _Held, host_id: str | None) -> None:
        with self._lock:
            if held.host_id == host_id:
                return
            if former := self._relays.get(held.host_id or ""):
                former.remove(held.vif.port_id)
            held.host_id = host_id
            if (relay := self._relays.get(host_id or "")) and held.descriptor is not None:
                relay.add(held.vif.port_id, held.descriptor)


def _is_for(held: _Held, host_id: str) -> bool:
    return held.host_id == host_id


def _is_plugged_as(held: _Held, binding: records.PortBinding) -> bool:
    is_same = held.descriptor is not None and held.vif == _vif_of(binding)
    return is_same and all(map(switches.exists, held.vif.devices))


def _vif_of(binding: records.PortBinding) -> switches.Vif:
    assert binding.tap
    port = binding.port
    return switches.Vif(port.id, binding.server_id, port.mac, port.mtu, binding.tap)
