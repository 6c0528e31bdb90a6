"""Choosing among a zone's hosts."""

from typing import Any

from nova.scheduler import weights

from nova_nested.common import aggregate_metadata

# Nova's RAM, CPU and disk weighers each pull with 1 by default.
_MULTIPLIER = 10.0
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
