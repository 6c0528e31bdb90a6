"""A child's addresses as allowed address pairs of its parent's port, and of every port below."""

import contextlib
import ipaddress
from collections.abc import Collection

import sqlalchemy as sa
import tenacity
from msgspec.structs import replace

from nova_nested.cloud import neutron, rest
from nova_nested.common.exceptions import CannotWire
from nova_nested.db import port_bindings, records
from nova_nested.protocol import messages
from nova_nested.wiring import base, prefixes, trunk
from nova_nested.wiring.survey import Offer, Rank, Survey
from nova_nested.wiring.survey import uplink as uplink_of

_ATTEMPTS = 30


class PairWiring(base.Wiring):
    """The wiring of `address-pair`."""

    borrows_ports = False
    can_carry_twice = True

    @classmethod
    def offer(cls, host: records.Host, zone: records.Zone, survey: Survey) -> Offer | None:
        why = trunk.obstacle(host, survey) if trunk.is_candidate(host) else None
        # Above a bridge that reaches nothing.
        return Offer(Rank.LIMITED + 1, why) if why else None

    @classmethod
    def complete(
        cls, chosen: records.Networking, host: records.Host, zone: records.Zone, survey: Survey
    ) -> records.Networking:
        # Our credential may set pairs anywhere, so Neutron's rule on who may is applied here.
        uplinks = (
            uplink_of(port, free_pairs=_free_pairs(port, survey))
            for port in survey.ports_of(host)
            if (network := survey.networks.get(port.network_id))
            and (network.project_id == zone.project_id or survey.allows(network, zone))
        )
        return replace(chosen, uplinks=tuple(uplinks))

    def plan(
        self,
        connection: sa.Connection,
        host: records.Host,
        network_id: str,
        draft: records.PortBinding,
    ) -> records.PortBinding:
        uplink = max(
            (each for each in host.uplinks if each.network_id == network_id),
            key=lambda each: float("inf") if each.free_pairs is None else each.free_pairs,
        )
        below = port_bindings.get(connection, uplink.port_id)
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

    def carry(self, binding: records.PortBinding, port: neutron.Port, running: bool) -> None:
        """Allow the port's addresses, also while it is stopped, so that it keeps its place."""
        wanted = to_pair(binding, port)
        if not set(wanted) <= set(binding.paired):
            self._note(binding, {*binding.paired, *wanted})
        if stale := set(binding.paired) - set(wanted):
            self._drop(binding, stale)
            self._note(binding, wanted)
        self._change(binding, port.addresses, ())
        if wanted != port.addresses:
            # A prefix that has no room keeps no server from starting. The server's events show it.
            with contextlib.suppress(CannotWire):
                self._change(binding, wanted, ())

    def release(self, binding: records.PortBinding) -> None:
        self._drop(binding, set(binding.paired))

    def _drop(self, binding: records.PortBinding, paired: set[str]) -> None:
        """Remove pairs of the port, but for those that another port has been given since."""
        with self.database.transaction() as connection:
            others = [
                p
                for p in port_bindings.above(connection, binding.carriers)
                if p.port_id != binding.port_id
            ]
        for carrier_id in binding.carriers:
            in_use = {each for p in others if carrier_id in p.carriers for each in p.paired}
            self._change(replace(binding, carriers=(carrier_id,)), (), paired - in_use)

    def _note(self, binding: records.PortBinding, paired: Collection[str]) -> None:
        self.database.run(port_bindings.update, binding, paired=sorted(paired))

    def _change(
        self, binding: records.PortBinding, add: Collection[str], drop: Collection[str]
    ) -> None:
        for carrier_id in binding.carriers:
            try:
                self._change_carrier(carrier_id, add, drop)
            except rest.BadRequest as error:
                raise CannotWire(
                    f"The host's port takes no more addresses: {rest.explanation(error)} "
                    "Use another host."
                ) from None

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(rest.ChangedMeanwhile),
        stop=tenacity.stop_after_attempt(_ATTEMPTS),
        wait=tenacity.wait_random(0, 0.5),
        reraise=True,
    )
    def _change_carrier(self, port_id: str, add: Collection[str], drop: Collection[str]) -> None:
        """Change a port's pairs, unless another has: Neutron replaces the whole list."""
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


def to_pair(binding: records.PortBinding, port: neutron.Port) -> tuple[str, ...]:
    """The addresses and prefixes of a port that its carriers have to allow."""
    return (*port.addresses, *prefixes.to_allow(binding, port)) if binding.carriers else ()


def _free_pairs(port: neutron.Port, survey: Survey) -> int | None:
    chain = (each for each in (port, *survey.carriers.get(port.id, ())))
    used = [len(each.allowed_address_pairs) for each in chain if each.port_security_enabled]
    return max(survey.max_pairs - max(used), 0) if used else None


def as_routed(port: messages.Port) -> messages.Port:
    """Route IPv6 by a gateway, since Linux cannot answer discovery for a whole subnet."""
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
