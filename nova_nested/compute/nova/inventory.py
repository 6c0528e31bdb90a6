"""How a host appears to Nova's resource tracker and to Placement."""

from collections.abc import Callable, Collection
from typing import Any

import os_traits

from nova_nested.common import devices as device_names
from nova_nested.common import names, standby, workloads
from nova_nested.compute.devices import claims as device_claims
from nova_nested.compute.host.delegation import Delegation
from nova_nested.db import records
from nova_nested.sandbox import claims, devices

# The Placement of an older release lacks some standard traits, as its library does.
_KNOWN = names.TRAITS.union(os_traits.get_traits())


def node_resources(host: records.Host) -> dict[str, Any]:
    host = host.promised
    offers = claims.offers(host)
    return {
        "uuid": host.id,
        "hypervisor_hostname": names.service_name(host.id),
        "hypervisor_type": names.HYPERVISOR_TYPE,
        "hypervisor_version": 1_000_000,
        "vcpus": offers["VCPU"].total,
        "memory_mb": offers["MEMORY_MB"].total,
        "local_gb": offers["DISK_GB"].total,
        # The tracker counts use by itself, from the servers' flavors.
        "vcpus_used": 0,
        "memory_mb_used": 0,
        "local_gb_used": 0,
        "disk_available_least": None,
        "cpu_info": "{}",
        "numa_topology": None,
        "stats": claims.port_terms(host).to_stats() | _rank(host),
        "supported_instances": [
            (each.architecture, hypervisor, mode)
            for each in sorted(host.facts.runs if host.facts else ())
            for hypervisor, mode in workloads.HYPERVISORS[each.runtime]
        ],
    }


def _rank(host: records.Host) -> dict[str, str]:
    if not (host.standby and host.is_standby):
        return {}
    size, number = claims.capacity(host), host.standby.number
    return standby.Rank(host.dormant, size.memory_mb, size.vcpus, size.disk_gb, number).to_stats()


def update_provider(
    tree: Any, delegation: Delegation, classes_in_use: Callable[[], Collection[str]]
) -> None:
    host = delegation.host.promised
    present = tree.data(host.id).traits
    if names.HOST_TRAIT not in present:
        # Nova writes inventory before traits. Offering both at once would leave a moment in
        # which Placement takes the host for one of the cloud's own.
        tree.add_traits(host.id, names.HOST_TRAIT, *names.CONTROLLERS_TRAITS)
        return
    ours = names.TRAITS.union(*names.HARDWARE_TRAITS.values()) - names.CONTROLLERS_TRAITS
    not_ours = {each for each in present - ours if not each.startswith(device_names.PREFIX)}
    believed = claims.traits(host.facts) if host.facts else {names.HOST_TRAIT}
    believed |= {names.STANDBY_TRAIT} if host.is_standby else set()
    tree.update_traits(host.id, not_ours | (believed & _KNOWN) | devices.traits(host))
    counts = devices.capacities(host)
    withdrawn = set(filter(device_names.is_class, tree.data(host.id).inventory)) - counts.keys()
    if withdrawn:
        # Placement refuses to drop a class that a server has.
        counts |= dict.fromkeys(withdrawn.intersection(classes_in_use()), 0)
    # Nova's claim passes over a class that is not listed, and would leave the server without.
    tree.update_resources(host.id, {each: set() for each in counts} | device_claims.claimable(host))
    tree.update_inventory(
        host.id,
        {
            names.PREPAID_CLASSES[standard] if delegation.zone.prepaid else standard: {
                "total": offer.total,
                "reserved": offer.reserved,
                "allocation_ratio": offer.ratio,
                "min_unit": 1,
                "max_unit": max(offer.largest, 1),
                "step_size": 1,
            }
            for standard, offer in claims.offers(host).items()
            if offer.total
        }
        | {name: _of_devices(count) for name, count in counts.items()},
    )


def _of_devices(count: int) -> dict[str, float]:
    """The inventory of one class of devices. Placement takes no total of 0."""
    return {
        "total": max(count, 1),
        "reserved": 0 if count else 1,
        "allocation_ratio": 1.0,
        "min_unit": 1,
        "max_unit": device_names.MOST_PER_SERVER,
        "step_size": 1,
    }
