"""The second check: host filters."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from nova import context
from nova.scheduler import filters

from nova_nested.common import aggregate_metadata, names, workloads
from nova_nested.scheduler import aggregates, lookup, ports


class NestedZoneFilter(filters.BaseHostFilter):
    """A delegated host takes servers that asked for its zone, or that are in that zone already."""

    RUN_ON_REBUILD = True
    run_filter_once_per_request = True

    def filter_all(self, host_states: Iterable[Any], spec: Any) -> Iterator[Any]:
        current, states = lookup.current_host(spec), list(host_states)
        if delegated := [each for each in states if names.host_id_of(each.host)]:
            # The scheduler's own copy stays out of date for good if the broker loses one message.
            for fresh in lookup.zone_aggregates(spec, current):
                for state in delegated:
                    others = [each for each in state.aggregates if each.id != fresh.id]
                    state.aggregates = [fresh] * (state.host in fresh.hosts) + others
        return (each for each in states if self._passes(each, spec, current))

    def _passes(self, host_state: Any, spec: Any, current: str | None) -> bool:
        zone = aggregate_metadata.ZoneMetadata.among(host_state.aggregates)
        is_named = zone is not None and spec.availability_zone == zone.availability_zone
        if not names.host_id_of(host_state.host):
            # One of the cloud's own hosts is in a nested zone only by mistake.
            return not is_named and not names.host_id_of(current)
        if zone is None:
            return False
        if current:
            own = (
                each for each in host_state.aggregates if aggregate_metadata.ZONE in each.metadata
            )
            return bool(names.host_id_of(current)) and current in next(own).hosts
        is_by_default = zone.trusted and not spec.availability_zone
        return (is_named or is_by_default) and zone.admits(spec.project_id)


class NestedRuntimeFilter(filters.BaseHostFilter):
    """A delegated host takes only images whose runtime and architecture it has."""

    RUN_ON_REBUILD = True
    run_filter_once_per_request = True

    def host_passes(self, host_state: Any, spec: Any) -> bool:
        if not names.host_id_of(host_state.host):
            return True
        offered = workloads.offered_by(host_state.supported_instances)
        return not workloads.mismatch(workloads.Workload.of_image(spec.image), offered, "the host")


class NestedNetworkFilter(filters.BaseHostFilter):
    """A delegated host takes only servers whose networks it reaches, and has room on.

    Of one request's servers that publish ports, it takes only one.
    """

    def filter_all(self, host_states: Iterable[Any], spec: Any) -> Iterator[Any]:
        wanted = functools.cache(lambda: lookup.networks_of(spec))
        is_rebuild = lookup.is_rebuild(spec)
        for state in ports.one_to_a_host(host_states, spec):
            reach = aggregate_metadata.reach_of(state.host, state.aggregates)
            if is_rebuild or reach.is_everything or reach.covers(wanted()):
                yield state


class NestedDepthFilter(filters.BaseHostFilter):
    """A server never moves onto a host that stands on it."""

    RUN_ON_REBUILD = True
    run_filter_once_per_request = True

    def host_passes(self, host_state: Any, spec: Any) -> bool:
        lineage = aggregate_metadata.lineage_of(host_state.host, host_state.aggregates)
        return spec.instance_uuid not in lineage.parents


class NestedAntiAffinityFilter(filters.BaseHostFilter):
    """Hosts that stand on one physical machine are one failure domain.

    A group may use only one host of each, and Nova's own filter limits its servers there.
    """

    def filter_all(self, host_states: Iterable[Any], spec: Any) -> Iterator[Any]:
        group = spec.instance_group
        is_rebuild = lookup.is_rebuild(spec)
        used = set(group.hosts or []) if group and group.policy == "anti-affinity" else set()
        machines = {} if is_rebuild else {host: self._machine_of(host) for host in used}
        for state in host_states:
            others = {machine for host, machine in machines.items() if host != state.host}
            if (
                not others
                or aggregate_metadata.lineage_of(state.host, state.aggregates).machine not in others
            ):
                yield state

    def _machine_of(self, host: str) -> str:
        """A member's host need not be a candidate, so the scheduler may not have its state."""
        admin = context.get_admin_context()
        found = aggregates.of_host(admin, host) if names.host_id_of(host) else []
        return aggregate_metadata.lineage_of(host, found).machine
