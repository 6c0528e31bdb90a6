"""Choosing among a zone's hosts."""

import copy
import itertools
from typing import Any

import nova.conf
from nova.scheduler import weights

from nova_nested.common import aggregate_metadata, standby

# Nova's RAM, CPU and disk weighers each pull with 1 by default.
_MULTIPLIER = 10.0
# Far beyond the heaviest of Nova's weighers, which pull with a million.
_STANDBY_MULTIPLIER = -1e10
_SOFT_POLICIES = ("soft-affinity", "soft-anti-affinity")


class NestedPackingWeigher(weights.BaseHostWeigher):
    """Prefers the host whose memory is fullest in a `pack` zone, and emptiest in a `spread` one."""

    def weight_multiplier(self, host_state: Any) -> float:
        zone = aggregate_metadata.ZoneMetadata.among(host_state.aggregates)
        if zone is None:
            return 0.0
        return _MULTIPLIER if zone.packing == "pack" else -_MULTIPLIER

    def _weigh_object(self, host_state: Any, spec: Any) -> float:
        # A server group's wish outranks the zone's.
        if spec.instance_group and spec.instance_group.policy in _SOFT_POLICIES:
            return 0.0
        total: int = host_state.total_usable_ram_mb
        free: int = host_state.free_ram_mb
        return 1 - free / total if total else 0.0


class NestedStandbyWeigher(weights.BaseHostWeigher):
    """Ranks standby hosts after all others, and in one order, so that creates fill them in turn.

    A filter could not do this: a create whose claim on a running host fails needs the standby next.
    """

    # Nova divides by their difference, and so leaves a whole step between two places.
    minval, maxval = 0, 1

    def weight_multiplier(self, host_state: Any) -> float:
        return _STANDBY_MULTIPLIER

    def weigh_objects(self, weighed: list[Any], spec: Any) -> list[float]:
        ranks = {id(each.obj): rank for each in weighed if (rank := _rank_of(each.obj))}
        places = {key: place for place, key in enumerate(sorted(ranks, key=ranks.__getitem__), 1)}
        if places:
            _fill_subset(weighed, places)
        return [places.get(id(each.obj), 0) for each in weighed]

    def _weigh_object(self, host_state: Any, spec: Any) -> float:
        """Nova requires this method, and calls only `weigh_objects`."""
        raise NotImplementedError


def _rank_of(host_state: Any) -> tuple[standby.Rank, str] | None:
    rank = standby.Rank.from_stats(getattr(host_state, "stats", None) or {})
    return (rank, host_state.host) if rank else None


def _fill_subset(weighed: list[Any], places: dict[int, int]) -> None:
    """Repeat the best hosts, since Nova picks any of the first `host_subset_size` at random."""
    # For a request's next server, Nova passes the list that this has made for the one before.
    weighed[:] = {id(each.obj): each for each in weighed}.values()
    first = min(places.get(id(each.obj), 0) for each in weighed)
    best = [each for each in weighed if places.get(id(each.obj), 0) == first]
    missing = max(nova.conf.CONF.filter_scheduler.host_subset_size - len(best), 0)
    weighed += map(copy.copy, itertools.islice(itertools.cycle(best), missing))
