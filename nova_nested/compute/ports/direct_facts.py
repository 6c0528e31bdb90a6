"""Reading from Neutron what the tables of direct paths are made of."""

import contextlib
from collections.abc import Collection

from nova_nested.cloud import changes, neutron, rest
from nova_nested.db import records
from nova_nested.wiring import direct


class DirectFacts:
    """Reads every port each time. With many, only what has changed and a few others in turn."""

    def __init__(self, cloud: rest.Cloud) -> None:
        self._cloud = cloud
        self._port_feed = changes.Feed(cloud, neutron.Port)
        self._group_feed = changes.Feed(cloud, neutron.GroupRevision)
        self._network_feed = changes.Feed(cloud, neutron.NetworkPolicy)
        self._rotation = changes.Rotation()
        self._last = direct.Facts({}, {}, {})

    def read(self, port_ids: Collection[str]) -> direct.Facts:
        began, cloud = records.now(), self._cloud
        ports: dict[str, neutron.Port] = {}
        groups: dict[str, neutron.SecurityGroup] = {}
        with contextlib.suppress(changes.Unsupported):
            if len(port_ids) > changes.FEW:
                ports, groups = self._unchanged(port_ids)
        ports |= neutron.existing_ports(cloud, set(port_ids) - ports.keys())
        used = {group for port in ports.values() for group in port.security_groups}
        groups = {key: each for key, each in groups.items() if key in used}
        groups |= neutron.among(cloud, neutron.SecurityGroup, used - groups.keys())
        rules = (rule for group in groups.values() for rule in group.security_group_rules)
        # Neutron cannot list these by their changes.
        named = filter(None, (rule.remote_address_group_id for rule in rules))
        self._last = direct.Facts(ports, groups, neutron.among(cloud, neutron.AddressGroup, named))
        for feed in (self._port_feed, self._group_feed, self._network_feed):
            feed.advance(began)
        return self._last

    def _unchanged(
        self, port_ids: Collection[str]
    ) -> tuple[dict[str, neutron.Port], dict[str, neutron.SecurityGroup]]:
        last, in_turn = self._last, self._rotation.take(port_ids)
        stale = {*in_turn}
        stale.update(
            g for each in stale & last.ports.keys() for g in last.ports[each].security_groups
        )
        for feed in (self._port_feed, self._group_feed, self._network_feed):
            stale.update(each.id for each in feed.read())
        known = (last.ports[each] for each in port_ids if each in last.ports)
        ports = {each.id: each for each in known if stale.isdisjoint((each.id, each.network_id))}
        return ports, {key: each for key, each in last.groups.items() if key not in stale}
