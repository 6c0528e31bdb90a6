"""A child's addresses as allowed address pairs of its parent's port, and of every port below."""

import ipaddress
import random
import time
from collections.abc import Collection

import sqlalchemy as sa
from msgspec.structs import replace

from nova_nested.cloud import neutron, rest
from nova_nested.db import plugs, records
from nova_nested.protocol import messages
from nova_nested.wiring import base

_ATTEMPTS = 30


class PairWiring(base.Wiring):
    def plan(
        self, connection: sa.Connection, host: records.Host, network_id: str, draft: records.Plug
    ) -> records.Plug:
        uplink = max(
            (each for each in host.uplinks if each.network_id == network_id),
            key=lambda each: float("inf") if each.free_pairs is None else each.free_pairs,
        )
        below = plugs.get(connection, uplink.port_id)
        carriers = (uplink.port_id, *(below.carriers if below else ()))
        guest = draft.port
        subnets = (str(ipaddress.ip_interface(each).network) for each in guest.addresses)
        routes = (*map(messages.Route, dict.fromkeys(subnets)), *guest.routes)
        routed = as_routed(guest)
        if len(carriers) > 1:
            # The host is itself behind one that routes.
            routes = (*(r for r in routes if not _is_v6(r)), *filter(_is_v6, routed.routes))
        told = messages.Uplink(uplink.mac, addresses=uplink.addresses, routes=routes)
        port = replace(routed, uplink=told)
        return replace(draft, port=port, uplink_id=uplink.port_id, carriers=carriers)

    def carry(self, plug: records.Plug, port: neutron.Port, running: bool) -> None:
        """Also while the server is stopped, so that its place among the pairs stays its own."""
        stale = set(plug.paired) - set(port.addresses)
        if not set(port.addresses) <= set(plug.paired):
            self._note(plug, {*plug.paired, *port.addresses})
        self._change(plug, port.addresses, stale)
        if stale:
            self._note(plug, port.addresses)

    def release(self, plug: records.Plug) -> None:
        """A plug from a backup may name an address that another port has been given since."""
        with self.database.transaction() as connection:
            others = [
                p for p in plugs.above(connection, plug.carriers) if p.port_id != plug.port_id
            ]
        for carrier_id in plug.carriers:
            in_use = {each for p in others if carrier_id in p.carriers for each in p.paired}
            self._change(replace(plug, carriers=(carrier_id,)), (), set(plug.paired) - in_use)

    def _note(self, plug: records.Plug, paired: Collection[str]) -> None:
        with self.database.transaction() as connection:
            plugs.update(connection, plug, paired=sorted(paired))

    def _change(self, plug: records.Plug, add: Collection[str], drop: Collection[str]) -> None:
        for carrier_id in plug.carriers:
            for attempts_left in reversed(range(_ATTEMPTS)):
                try:
                    self._change_carrier(carrier_id, add, drop)
                    break
                except rest.ChangedMeanwhile:
                    if not attempts_left:
                        raise
                    time.sleep(random.uniform(0, 0.5))
                except rest.BadRequest as error:
                    raise base.CannotWire(
                        f"The host's port takes no more addresses: {rest.explanation(error)} "
                        "Use another host."
                    ) from None

    def _change_carrier(self, port_id: str, add: Collection[str], drop: Collection[str]) -> None:
        """Neutron replaces the whole list, so write only if nobody else has since the read."""
        carrier = neutron.port(self.cloud, port_id)
        if carrier is None or not carrier.port_security_enabled:
            return
        present = set(carrier.allowed_address_pairs)
        wanted = present - {neutron.Address(each, carrier.mac_address) for each in drop}
        wanted |= {neutron.Address(each, carrier.mac_address) for each in add}
        if wanted != present:
            pairs = [{"ip_address": p.ip_address, "mac_address": p.mac_address} for p in wanted]
            fields = {"allowed_address_pairs": pairs}
            neutron.change_port(self.cloud, port_id, fields, carrier.revision_number)


def as_routed(port: messages.Port) -> messages.Port:
    """Linux cannot answer neighbour discovery for a whole subnet, so IPv6 goes by a gateway."""
    own = [ipaddress.ip_interface(each) for each in port.addresses]
    far = [str(each.network) for each in own if each.version == 6]
    far += [each.destination for each in port.routes if _is_v6(each)]
    return replace(
        port,
        addresses=tuple(f"{each.ip}/128" if each.version == 6 else str(each) for each in own),
        routes=(
            *(each for each in port.routes if not _is_v6(each)),
            *(messages.Route(each, messages.LINK_GATEWAY) for each in dict.fromkeys(far)),
        ),
    )


def _is_v6(route: messages.Route) -> bool:
    return ":" in route.destination
