"""A child's port as a VLAN subport of its parent's, for as long as the child runs."""

import contextlib

import sqlalchemy as sa
from msgspec.structs import replace

from nova_nested import names
from nova_nested.cloud import neutron, rest
from nova_nested.db import plugs, records
from nova_nested.protocol import messages
from nova_nested.wiring import base

_VLANS = range(2, 4095)
_SUBPORT_OWNER = "trunk:subport"


class TrunkWiring(base.Wiring):
    filters_on_host = False

    def plan(
        self, connection: sa.Connection, host: records.Host, network_id: str, draft: records.Plug
    ) -> records.Plug:
        (uplink,) = host.uplinks
        taken = {each.vlan for each in plugs.find(connection, host_id=host.id)}
        vlan = draft.vlan or next((each for each in _VLANS if each not in taken), None)
        if vlan is None:
            raise base.CannotWire("The host's trunk has no VLAN left. Use another host.")
        port = replace(draft.port, uplink=messages.Uplink(uplink.mac, vlan))
        return replace(
            draft, port=port, uplink_id=uplink.port_id, trunk_id=uplink.trunk_id, vlan=vlan
        )

    def recover(self, host: records.Host, draft: records.Plug) -> records.Plug:
        trunks = neutron.among(self.cloud, neutron.Trunk, (u.trunk_id or "" for u in host.uplinks))
        vlans = {s.port_id: s.segmentation_id for t in trunks.values() for s in t.sub_ports}
        return replace(draft, vlan=vlans.get(draft.port_id))

    def carry(self, plug: records.Plug, port: neutron.Port, running: bool) -> None:
        is_subport = self._is_subport(plug)
        if running and not is_subport:
            self._join(plug)
        elif plug.in_transit_since:
            self.give_back(plug)
        if not running and is_subport:
            self.release(plug)
        host = names.service_name(plug.host_id)
        if not running and (is_subport or port.device_owner in ("", _SUBPORT_OWNER)):
            owned = {"device_owner": plug.device_owner, "binding:host_id": host}
            neutron.change_port(self.cloud, port.id, owned)

    def release(self, plug: records.Plug) -> None:
        with contextlib.suppress(rest.NotFound):
            self._change_trunk(plug, "remove_subports")

    def show_status(self, plug: records.Plug, port: neutron.Port, running: bool) -> None:
        """The cloud's own driver does, for a subport."""

    def give_back(self, plug: records.Plug) -> None:
        neutron.change_port(self.cloud, plug.port_id, {"device_id": plug.server_id})
        with self.database.transaction() as connection:
            plugs.update(connection, plug, in_transit_since=None)

    def _join(self, plug: records.Plug) -> None:
        """Neutron takes no subport that belongs to a server, but lets one be given to a server."""
        with self.database.transaction() as connection:
            plugs.update(connection, plug, in_transit_since=records.now())
        try:
            neutron.change_port(
                self.cloud, plug.port_id, {"device_id": "", "binding:host_id": None}
            )
            self._change_trunk(
                plug, "add_subports", segmentation_type="vlan", segmentation_id=plug.vlan
            )
        except (rest.Conflict, rest.BadRequest, rest.NotFound) as error:
            raise base.CannotWire(
                f"The port cannot join the host's trunk: {rest.explanation(error)}"
            ) from None
        finally:
            self.give_back(plug)

    def _is_subport(self, plug: records.Plug) -> bool:
        trunks = neutron.among(self.cloud, neutron.Trunk, [plug.trunk_id or ""])
        return any(sub.port_id == plug.port_id for t in trunks.values() for sub in t.sub_ports)

    def _change_trunk(self, plug: records.Plug, action: str, **more: object) -> None:
        body = {"sub_ports": [{"port_id": plug.port_id, **more}]}
        self.cloud.neutron.send("PUT", f"/v2.0/trunks/{plug.trunk_id}/{action}", body)
