"""The devices of hosts and zones. What is used comes from Placement, and never from a host."""

import collections
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace
from oslo_log import log

from nova_nested.api import capacity
from nova_nested.api.schemas.device import Devices
from nova_nested.cloud import placement, rest
from nova_nested.common import devices as device_names
from nova_nested.db import records
from nova_nested.sandbox import devices

LOG = log.getLogger(__name__)

SINCE = (1, 7)


def of_hosts(
    cloud: rest.Cloud, zones: Sequence[records.Zone], hosts: Sequence[records.Host], may_ask: bool
) -> dict[str, list[Devices]]:
    """Each host's devices, by its ID. `may_ask` is false if Placement has just failed to answer."""
    used: Mapping[str, Mapping[str, int]] = {}
    if may_ask:
        try:
            used = placement.amounts(cloud, zones, list(filter(devices.groups, hosts)))
        except rest.CloudError as error:
            LOG.warning("Cannot read which devices are used: %s", error)
    return {each.id: _of_host(each, used.get(each.id)) for each in hosts}


def _of_host(host: records.Host, used: Mapping[str, int] | None) -> list[Devices]:
    free = None if used is None else capacity.free_devices(host, used)
    return [
        Devices(
            type=group.type,
            model=group.model,
            runtime=group.runtime,
            resource_class=name,
            trait=group.model and device_names.model_trait(group.type, group.model),
            capacity=len(group.working) + len(group.missing),
            missing=len(group.missing),
            used=None if used is None else used.get(name, 0),
            free=None if free is None else free[name],
        )
        for name, group in devices.groups(host).items()
    ]


def total(of_each_host: Iterable[Sequence[Devices]]) -> list[Devices]:
    """Add up the devices of several hosts."""
    alike = collections.defaultdict(list)
    for each in (each for of_host in of_each_host for each in of_host):
        alike[each.type, each.model or "", each.runtime].append(each)
    return [_sum(alike[key]) for key in sorted(alike)]


def _sum(alike: Sequence[Devices]) -> Devices:
    def of(field: str) -> int | None:
        figures = [getattr(each, field) for each in alike]
        return None if None in figures else sum(figures)

    return replace(alike[0], **{each: of(each) for each in ("capacity", "missing", "used", "free")})
