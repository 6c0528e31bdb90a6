"""The second check: host filters."""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from nova import context
from nova.scheduler import filters

from nova_nested.common import aggregate_metadata, names, workloads
from nova_nested.common.aggregate_metadata import ZoneMetadata
from nova_nested.scheduler import details, lookup, ports

T = TypeVar("T")


class NestedZoneFilter(filters.BaseHostFilter):
    """A delegated host takes servers that asked for its zone, or that are in that zone already."""

    RUN_ON_REBUILD = True
    run_filter_once_per_request = True

    def filter_all(self, host_states: Iterable[Any], spec: Any) -> Iterator[Any]:
        current, states = lookup.current_host(spec), list(host_states)
        allowed: set[str] = set()
        if delegated := [each for each in states if names.host_id_of(each.host)]:
            # The scheduler's own copy stays out of date for good if the broker loses one message.
            for fresh in lookup.zone_aggregates(spec, current):
                hosts = set(fresh.hosts)
                allowed |= hosts if self._is_open(fresh, spec, current) else set()
                for state in (each for each in delegated if each.host in hosts):
                    others = [e for e in state.aggregates if not ZoneMetadata.marks(e)]
                    state.aggregates = [fresh, *others]
        for state in states:
            is_ours = names.host_id_of(state.host)
            if state.host in allowed if is_ours else self._takes_ordinary(state, spec, current):
                yield state

    def _is_open(self, aggregate: Any, spec: Any, current: str | None) -> bool:
        if current:
            return bool(names.host_id_of(current))
        zone = ZoneMetadata.among([aggregate])
        if zone is None or not (spec.availability_zone or zone.trusted):
            return False
        return details.admits(zone, spec.project_id)

    def _takes_ordinary(self, host_state: Any, spec: Any, current: str | None) -> bool:
        """One of the cloud's own hosts is in a nested zone only by mistake."""
        zone = ZoneMetadata.among(host_state.aggregates)
        is_named = zone is not None and spec.availability_zone == zone.availability_zone
        return not is_named and not names.host_id_of(current)


class NestedRuntimeFilter(filters.BaseHostFilter):
    """A delegated host takes only images whose runtime and architecture it has."""

    RUN_ON_REBUILD = True
    run_filter_once_per_request = True

    def filter_all(self, host_states: Iterable[Any], spec: Any) -> Iterator[Any]:
        @functools.cache
        def runs(*supported: tuple[str, ...]) -> bool:
            wanted = workloads.Workload.of_image(spec.image)
            return not workloads.mismatch(wanted, workloads.offered_by(supported), "the host")

        for each in host_states:
            if not names.host_id_of(each.host) or runs(*map(tuple, each.supported_instances)):
                yield each


class NestedNetworkFilter(filters.BaseHostFilter):
    """A delegated host takes only servers whose networks it reaches, and has room on.

    Of one request's servers that publish ports, it takes only one.
    """

    def filter_all(self, host_states: Iterable[Any], spec: Any) -> Iterator[Any]:
        wanted = functools.cache(lambda: lookup.networks_of(spec))
        is_rebuild = lookup.is_rebuild(spec)
        limited = _once_a_zone(details.limited_reaches)
        for state in ports.one_to_a_host(host_states, spec):
            reach = (limited(state) or {}).get(names.host_id_of(state.host) or "")
            if is_rebuild or reach is None or reach.covers(wanted()):
                yield state


class NestedDepthFilter(filters.BaseHostFilter):
    """A server never moves onto a host that stands on it."""

    RUN_ON_REBUILD = True
    run_filter_once_per_request = True

    def filter_all(self, host_states: Iterable[Any], spec: Any) -> Iterator[Any]:
        above = _once_a_zone(lambda zone: details.standing_on(zone, spec.instance_uuid))
        return (e for e in host_states if names.host_id_of(e.host) not in (above(e) or ()))


class NestedAntiAffinityFilter(filters.BaseHostFilter):
    """Hosts that stand on one physical machine are one failure domain.

    A group may use only one host of each, and Nova's own filter limits its servers there.
    """

    def filter_all(self, host_states: Iterable[Any], spec: Any) -> Iterator[Any]:
        group = spec.instance_group
        is_rebuild = lookup.is_rebuild(spec)
        used = set(group.hosts or []) if group and group.policy == "anti-affinity" else set()
        if is_rebuild or not used:
            return iter(host_states)
        admin, lineages = context.get_admin_context(), functools.cache(details.lineages)

        def machine_of(host: str, zone: ZoneMetadata | None) -> str:
            lineage = lineages(zone).get(names.host_id_of(host) or "") if zone else None
            return lineage.machine if lineage else aggregate_metadata.machine_id(host)

        # A member's host need not be a candidate, so the scheduler may not have its state.
        users = collections.defaultdict(set)
        for host in used:
            zone = lookup.zone_of(admin, host) if names.host_id_of(host) else None
            users[machine_of(host, zone)].add(host)
        return (
            each
            for each in host_states
            if users[machine_of(each.host, ZoneMetadata.among(each.aggregates))] <= {each.host}
        )


def _once_a_zone(read: Callable[[ZoneMetadata], T]) -> Callable[[Any], T | None]:
    """Make a function that gives what `read` finds for the zone of a host's state, or None."""
    known: dict[int, T | None] = {}

    def of_state(state: Any) -> T | None:
        aggregate = next(filter(ZoneMetadata.marks, state.aggregates), None)
        if aggregate is None:
            return None
        if aggregate.id not in known:
            zone = ZoneMetadata.among([aggregate])
            known[aggregate.id] = read(zone) if zone else None
        return known[aggregate.id]

    return of_state
