"""A child's port as an ordinary port of a machine that runs the tunnel service."""

import contextlib
from typing import Any

import tenacity

from nova_nested.cloud import neutron, rest
from nova_nested.common import names
from nova_nested.common.exceptions import CannotWire
from nova_nested.db import port_bindings, records, tunnels
from nova_nested.protocol.messages import Capability
from nova_nested.wiring import base, trunk, tunnel_rpc
from nova_nested.wiring.survey import Offer, Rank, Survey

# The second is what a machine with DPDK asks for. Its switch takes a kernel device as well.
_ON_OPEN_VSWITCH = ("ovs", "vhostuser")
_RESTART_SECONDS = 10
_ATTEMPTS = 5


class TunnelWiring(base.Wiring):
    """The wiring of `tunnel`. In a live migration the tap stays, and only its stream changes."""

    filters_on_host = False
    borrows_ports = False
    can_carry_twice = True

    @classmethod
    def offer(cls, host: records.Host, zone: records.Zone, survey: Survey) -> Offer | None:
        if not survey.has_tunnels or (host.facts and not has_capable_agent(host)):
            return None
        if trunk.is_candidate(host):
            why = trunk.obstacle(host, survey)
            return Offer(Rank.DETOUR, why) if why else None
        kind = "Its parent is bare metal" if host.parent else "It is an external machine"
        return Offer(Rank.DETOUR, f"{kind}, with no bridge to a network that its zone may use.")

    def carry(self, binding: records.PortBinding, port: neutron.Port, running: bool) -> None:
        if not running:
            self.release(binding)
            if binding.tunnel_host:
                # The port loses its direct paths too, which it keeps between two services.
                self.database.run(port_bindings.update, binding, tunnel_host=None)
            return
        if not self.conf.tunnel.enabled:
            raise CannotWire("The operator has switched tunnels off. Use another host.")
        with self.database.transaction() as connection:
            current = port_bindings.get(connection, binding.port_id)
            steady = tunnels.steady(connection) if current and current.tunnel_home else ()
        if current is None or current.host_id != binding.host_id:
            return
        # A live migration needs the tap to stay.
        home = current.tunnel_home if current.tunnel_home in steady and not current.other else None
        if home or not (current.tap and current.tunnel_host == port.host):
            self._place(current, port, home)

    def release(self, binding: records.PortBinding) -> None:
        """Unplug the port's tap. The port stays bound, and goes down."""
        own = {"port_id": binding.port_id, "host_id": binding.host_id}
        for each in self.database.run(tunnels.clear_taps, **own):
            self._tell_service(each)

    def follow(self, binding: records.PortBinding) -> None:
        if self._tell_service(binding) or not binding.tunnel_host:
            return
        with self.database.transaction() as connection:
            live = tunnels.live(connection)
        # The relays of a service that is away would go on giving the port to the source.
        if binding.tunnel_host not in live:
            self.database.run(tunnels.clear_taps, port_id=binding.port_id, host_id=binding.host_id)

    def show_status(self, binding: records.PortBinding, port: neutron.Port, running: bool) -> None:
        """Do nothing, since the cloud's own driver shows the status."""

    def _tell_service(self, binding: records.PortBinding) -> bool:
        """Tell a port's service of a change. Return whether it has answered."""
        with contextlib.suppress(CannotWire):
            if binding.tunnel_host:
                tunnel_rpc.client(self.conf).refresh(binding.tunnel_host, binding.port_id)
                return True
        return False

    def _place(self, binding: records.PortBinding, port: neutron.Port, home: str | None) -> None:
        """Place the port on the first service that Neutron can bind it to, and that plugs it.

        `home` is tried first, and only this once.
        """
        self.release(binding)
        problem = CannotWire(
            f"No machine with a tunnel service is on network {port.network_id}. "
            "Use another network, or ask the operator."
        )
        for service in sorted(self._candidates(binding, port), key=lambda each: each != home):
            if tap := self._bind(binding, service):
                owed_to = None if home or service == binding.tunnel_home else binding.tunnel_home
                placed = {"tunnel_host": service, "tap": tap, "tunnel_home": owed_to}
                self.database.run(port_bindings.update, binding, **placed)
                try:
                    tunnel_rpc.client(self.conf).plug(service, binding.port_id)
                except CannotWire as error:
                    problem = error
                    self.release(binding)
                else:
                    return
        self._bind(binding, names.service_name(binding.host_id))
        raise problem

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(CannotWire),
        stop=tenacity.stop_after_delay(_RESTART_SECONDS),
        wait=tenacity.wait_fixed(1),
        reraise=True,
    )
    def _candidates(self, binding: records.PortBinding, port: neutron.Port) -> list[str]:
        """A host's ports keep together, since each service costs it a stream."""
        with self.database.transaction() as connection:
            live, loads = tunnels.live(connection), tunnels.loads(connection)
            used = {p.tunnel_host for p in tunnels.ports(connection, host_id=binding.host_id)}
        if not live:
            raise CannotWire("No tunnel service is running. Ask the operator.")
        return sorted(live, key=lambda s: (s not in used, s != port.host, loads.get(s, 0), s))

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(rest.ChangedMeanwhile),
        stop=tenacity.stop_after_attempt(_ATTEMPTS),
        reraise=True,
    )
    def _bind(self, binding: records.PortBinding, host: str) -> records.Tap | None:
        port = neutron.port(self.cloud, binding.port_id)
        if port is None or port.device_id != binding.server_id:
            raise CannotWire(
                f"Port {binding.port_id} has left the server. Attach it again if the server needs "
                "it."
            )
        return _tap_of(*neutron.bind_port(self.cloud, port, host))


def has_capable_agent(host: records.Host) -> bool:
    return host.has(Capability.TUNNEL) and not host.needs_upgrade


def holds(port: neutron.Port) -> bool:
    """Whether a child's port has been given to a tunnel service, as far as Neutron shows."""
    is_elsewhere = bool(port.host) and not names.host_id_of(port.host)
    return is_elsewhere and port.device_owner.startswith("compute:")


def _tap_of(vif_type: str, details: dict[str, Any]) -> records.Tap | None:
    if vif_type not in _ON_OPEN_VSWITCH:
        return None
    return records.Tap(
        bridge=details.get("bridge_name") or "br-int",
        datapath=details.get("datapath_type") or "system",
        is_hybrid=bool(details.get("ovs_hybrid_plug")),
    )
