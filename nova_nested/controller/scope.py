"""Which zones a pass has to look at, when it was woken by a change. No side effects."""

import dataclasses
from collections.abc import Collection, Iterable

from nova_nested.common import lineage
from nova_nested.controller.state import Wanted
from nova_nested.db.records import Host, Phase, Status, Zone

_AT_REST = (Status.READY, Status.EMPTY, Status.UNAVAILABLE)


class Scope:
    """Remembers each zone's records as they were when nothing was left to do for it."""

    def __init__(self) -> None:
        self._settled: dict[str, object] = {}

    def narrow(self, wanted: Wanted, closed: Collection[str]) -> Wanted:
        """Workers close hosts in Placement by themselves, which no record need show."""
        zones = {
            zone.id: zone
            for zone in wanted.zones.values()
            if zone.status not in _AT_REST
            or self._settled.get(zone.id) != _records_of(zone, wanted)
            or any(_waits(host, wanted, closed) for host in wanted.hosts_of(zone))
        }
        return dataclasses.replace(wanted, zones=zones)

    def unsettle(self, zone_ids: Iterable[str]) -> None:
        """Keep these in view until `note`."""
        for each in zone_ids:
            self._settled.pop(each, None)

    def note(self, visited: Wanted, unfinished: Iterable[str], is_whole: bool) -> None:
        """Note a pass. `unfinished` has the IDs of the zones and hosts with a step left."""
        if is_whole:
            self._settled.clear()
        self._settled |= {zone.id: _records_of(zone, visited) for zone in visited.zones.values()}
        for subject in unfinished:
            host = visited.hosts.get(subject)
            self._settled.pop(host.zone_id if host else subject, None)


def _records_of(zone: Zone, wanted: Wanted) -> object:
    hosts = wanted.hosts_of(zone)
    below = [lineage.trace(each, wanted.hosts.get) for each in hosts if each.parent]
    return zone, hosts, wanted.invited.get(zone.id), list(map(wanted.is_served, hosts)), below


def _waits(host: Host, wanted: Wanted, closed: Collection[str]) -> bool:
    """Whether a host waits for something in Nova or Placement, or for time to go by."""
    if host.phase is not Phase.DELEGATED or (host.emptying and not host.emptying.is_done):
        return True
    if host.is_offered and (host.id in closed or host.status is Status.PENDING):
        return True
    if host.status is Status.READY:
        return host.id in closed
    return wanted.is_connected(host) and host.status is not Status.DISABLED
