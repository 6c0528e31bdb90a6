"""Reading a zone's layout from Nova and Placement, in a few calls however many servers it has."""

import contextlib
import functools
from collections.abc import Mapping, Sequence

from msgspec.structs import astuple

from nova_nested.cloud import placement, rest, scheduling, servers
from nova_nested.common import host_ports, names, workloads
from nova_nested.common.devices import DeviceRequest
from nova_nested.common.exceptions import Unusable
from nova_nested.controller.drain import drain_plan
from nova_nested.controller.packing import layout
from nova_nested.db import records
from nova_nested.protocol.messages import Size
from nova_nested.sandbox import claims, devices, live_migration
from nova_nested.server_settings import container_config

_REMEMBERED = 4096
_FEW_HOSTS = 2
_OWNERS_PORTS, _MEMBERS_PORTS = "owner's ports", "members' ports"


class Survey:
    """Reads layouts. It remembers the properties of root volumes, which take three calls each."""

    def __init__(self, cloud: rest.Cloud) -> None:
        self._cloud = cloud
        self._properties_of = functools.lru_cache(_REMEMBERED)(
            functools.partial(servers.image_properties, cloud)
        )

    def read(self, zone: records.Zone, hosts: Sequence[records.Host]) -> layout.Layout:
        """The layout of some or all of a zone's hosts, in their order."""
        by_id = {each.id: each for each in hosts}
        groups = scheduling.groups_by_member(self._cloud)
        children: dict[str, dict[str, layout.Child]] = {each: {} for each in by_id}
        for server in self._servers(zone, hosts):
            if host := by_id.get(names.host_id_of(server.host) or ""):
                ties = scheduling.Ties.of(server.scheduler_hints, groups.get(server.id))
                children[host.id][server.id] = self._child(server, ties, zone, host)
        used = placement.amounts(self._cloud, [zone], hosts)
        return layout.Layout(
            [_host(each, list(children[each.id].values()), used[each.id]) for each in hosts],
            zone.packing,
            lambda source, target: live_migration.are_alike(zone, by_id[source], by_id[target]),
        )

    def _servers(self, zone: records.Zone, hosts: Sequence[records.Host]) -> list[servers.Server]:
        queries = [{"availability_zone": f"^{zone.availability_zone}$"}]
        if len(hosts) <= _FEW_HOSTS:
            queries = [{"host": names.service_name(each.id)} for each in hosts]
        return [each for query in queries for each in servers.with_hints(self._cloud, query)]

    def _child(
        self, server: servers.Server, ties: scheduling.Ties, zone: records.Zone, host: records.Host
    ) -> layout.Child:
        image = server.image
        properties: Mapping[str, str] = (
            image["properties"] if isinstance(image, dict) else self._properties_of(server.id)
        )
        runtime = workloads.runtime_for(
            properties.get("img_hv_type", properties.get("hypervisor_type")),
            properties.get("hw_vm_mode", properties.get("vm_mode")),
        )
        why_cold = live_migration.why_cold(properties, server.flavor.extra_specs, zone, host, ())
        ports = _published(server)
        publisher = _OWNERS_PORTS if server.tenant_id == zone.project_id else _MEMBERS_PORTS
        wanted = DeviceRequest.of(server.flavor.extra_specs)
        return layout.Child(
            server.id,
            server.local_size,
            server.name,
            is_running=server.status != "SHUTOFF",
            why_cold=why_cold,
            is_pinned=server.is_pinned,
            obstacle=_obstacle(server),
            ties=ties,
            ports=ports,
            needs=wanted.traits_for(runtime) | ({runtime, publisher} if ports else {runtime}),
            devices=wanted.counts,
        )


def _obstacle(server: servers.Server) -> str | None:
    if server.locked:
        return "It is locked."
    if server.task:
        return f"It is busy ({server.task})."
    return None if server.status in drain_plan.MOVABLE else f"It is {server.status}."


def _published(server: servers.Server) -> frozenset[str]:
    with contextlib.suppress(Unusable):
        if settings := container_config.of_user_data(server.user_data):
            return frozenset(map(host_ports.name_of, settings.ports))
    return frozenset()


def _host(
    host: records.Host, children: Sequence[layout.Child], amounts: Mapping[str, int]
) -> layout.Host:
    terms, offers = claims.port_terms(host), set(host.facts.runtimes if host.facts else ())
    if terms.is_able:
        offers |= {_OWNERS_PORTS, _MEMBERS_PORTS} if terms.members_may_publish else {_OWNERS_PORTS}
    used, its_devices = placement.size_of(amounts), devices.capacities(host)
    for child in children:
        used = layout.add(used, child.size, -1)
    for name in its_devices:
        # A create or a move that is under way has these.
        of_children = sum(each.devices.get(name, 0) for each in children)
        its_devices[name] -= max(amounts.get(name, 0) - of_children, 0)
    return layout.Host(
        host.id,
        claims.capacity(host),
        children,
        host.name,
        is_open=host.status is records.Status.READY and host.connected and not host.disabled,
        held=Size(*(max(each, 0) for each in astuple(used))),
        largest=Size(*(each.largest for each in claims.offers(host).values())),
        offers=devices.traits(host) | offers,
        busy_ports=terms.busy,
        devices=its_devices,
    )
