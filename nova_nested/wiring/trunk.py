"""A child's port as a VLAN subport of its parent's, for as long as the child runs."""

import contextlib

import sqlalchemy as sa
from msgspec.structs import replace

from nova_nested.cloud import neutron, rest
from nova_nested.common import names
from nova_nested.common.exceptions import CannotWire
from nova_nested.db import port_bindings, records
from nova_nested.protocol import messages
from nova_nested.wiring import base
from nova_nested.wiring.survey import Offer, Rank, Survey, uplink

_VLANS = range(2, 4095)
_SUBPORT_OWNER = "trunk:subport"


class TrunkWiring(base.Wiring):
    """The wiring of `trunk`."""

    filters_on_host = False
    serves_on_request = False

    @classmethod
    def offer(cls, host: records.Host, zone: records.Zone, survey: Survey) -> Offer | None:
        if not is_candidate(host) or obstacle(host, survey):
            return None
        return Offer(
            Rank.DIRECT, "Its parent's port can be a trunk, so the cloud filters for each child."
        )

    @classmethod
    def complete(
        cls, chosen: records.Networking, host: records.Host, zone: records.Zone, survey: Survey
    ) -> records.Networking:
        trunk = (survey.trunks or {}).get(names.trunk_name(host.id))
        ports = survey.ports_of(host)
        uplinks = (uplink(p, trunk_id=trunk.id) for p in ports if trunk and p.id == trunk.port_id)
        return replace(chosen, uplinks=tuple(uplinks))

    def plan(
        self,
        connection: sa.Connection,
        host: records.Host,
        network_id: str,
        draft: records.PortBinding,
    ) -> records.PortBinding:
        (parent,) = host.uplinks
        taken = {each.vlan for each in port_bindings.find(connection, host_id=host.id)}
        vlan = draft.vlan or next((each for each in _VLANS if each not in taken), None)
        if vlan is None:
            raise CannotWire("The host's trunk has no VLAN left. Use another host.")
        port = replace(draft.port, uplink=messages.Uplink(parent.mac, vlan))
        return replace(
            draft, port=port, uplink_id=parent.port_id, trunk_id=parent.trunk_id, vlan=vlan
        )

    def recover(self, host: records.Host, draft: records.PortBinding) -> records.PortBinding:
        trunks = neutron.among(self.cloud, neutron.Trunk, (u.trunk_id or "" for u in host.uplinks))
        vlans = {s.port_id: s.segmentation_id for t in trunks.values() for s in t.sub_ports}
        return replace(draft, vlan=vlans.get(draft.port_id))

    def carry(self, binding: records.PortBinding, port: neutron.Port, running: bool) -> None:
        is_subport = self._is_subport(binding)
        if running and not is_subport:
            self._join(binding)
        elif binding.in_transit_since:
            self.give_back(binding)
        if not running and is_subport:
            self.release(binding)
        host = names.service_name(binding.host_id)
        if not running and (is_subport or port.device_owner in ("", _SUBPORT_OWNER)):
            owned = {"device_owner": binding.device_owner, "binding:host_id": host}
            neutron.change_port(self.cloud, port.id, owned)

    def release(self, binding: records.PortBinding) -> None:
        with contextlib.suppress(rest.NotFound):
            self._change_trunk(binding, "remove_subports")

    def show_status(self, binding: records.PortBinding, port: neutron.Port, running: bool) -> None:
        """Do nothing, since the cloud's own driver shows a subport's status."""

    def give_back(self, binding: records.PortBinding) -> None:
        neutron.change_port(self.cloud, binding.port_id, {"device_id": binding.server_id})
        self.database.run(port_bindings.update, binding, in_transit_since=None)

    def _join(self, binding: records.PortBinding) -> None:
        """Add a subport. Neutron takes none that has a server, but lets one be given to one."""
        self.database.run(port_bindings.update, binding, in_transit_since=records.now())
        try:
            neutron.change_port(
                self.cloud, binding.port_id, {"device_id": "", "binding:host_id": None}
            )
            self._change_trunk(
                binding, "add_subports", segmentation_type="vlan", segmentation_id=binding.vlan
            )
        except (rest.Conflict, rest.BadRequest, rest.NotFound) as error:
            raise CannotWire(
                f"The port cannot join the host's trunk: {rest.explanation(error)}"
            ) from None
        finally:
            self.give_back(binding)

    def _is_subport(self, binding: records.PortBinding) -> bool:
        trunks = neutron.among(self.cloud, neutron.Trunk, [binding.trunk_id or ""])
        return any(sub.port_id == binding.port_id for t in trunks.values() for sub in t.sub_ports)

    def _change_trunk(self, binding: records.PortBinding, action: str, **more: object) -> None:
        body = {"sub_ports": [{"port_id": binding.port_id, **more}]}
        self.cloud.neutron.send("PUT", f"/v2.0/trunks/{binding.trunk_id}/{action}", body)


def is_candidate(host: records.Host) -> bool:
    """Metal needs a switch that Neutron programs, of which only its owner knows."""
    if host.parent is None:
        return False
    return not host.parent.is_metal or host.wanted_attachment == names.TRUNK


def obstacle(host: records.Host, survey: Survey) -> str | None:
    """Why a candidate cannot have a trunk, if it cannot."""
    ports = survey.ports_of(host)
    if host.depth > 1:
        return "Its parent is itself a child, whose port cannot be a trunk."
    if survey.trunks is None:
        return "The cloud has no trunks."
    if ports and all(port.id in survey.untrunkable for port in ports):
        return "Neutron would not make a trunk of its parent's port."
    if is_ruled_out(host):
        return "It could make no VLANs, which a trunk needs, when its attachment was chosen."
    return None


def is_unusable(host: records.Host) -> bool:
    """Whether the host has a trunk that it can put no server on."""
    has_trunk = host.networking is not None and host.networking.attachment == names.TRUNK
    return has_trunk and _lacks_vlans(host)


def _lacks_vlans(host: records.Host) -> bool:
    return host.has(messages.Capability.VLAN_CHECK) and not host.has(messages.Capability.VLANS)


def is_ruled_out(host: records.Host) -> bool:
    """Whether a lack of VLANs rules a trunk out. It never takes away one that the host has."""
    if host.networking and not host.may_change_attachment:
        return host.networking.lacked_vlans
    return host.wanted_attachment != names.TRUNK and _lacks_vlans(host)
