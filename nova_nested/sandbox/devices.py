"""What is believed of the devices that a host offers, and which servers may have them. No I/O.

Placement counts a host's devices by class, and Nova's claim takes any of a class. So the devices of
one type have to be interchangeable. A provider for each model would lift that, but one such child
makes Placement use its slower search for all the cloud's requests.
"""

import collections
from collections.abc import Iterable, Sequence

from nova_nested.common import devices as device_names
from nova_nested.common.devices import DeviceRequest
from nova_nested.db import records
from nova_nested.protocol.devices import Device
from nova_nested.protocol.messages import Capability
from nova_nested.sandbox import text

# Each type may add a class and two traits to Placement, which reads them all for every request.
MOST_TYPES = 8
_LONGEST_PROBLEM = 300


def believed(offered: Sequence[Device]) -> tuple[tuple[records.DeviceGroup, ...], str | None]:
    """The offered devices by type, and the first thing about them that is not believed."""
    by_id: dict[str, Device] = {}
    for each in offered:
        by_id.setdefault(each.id, each)
    by_type: dict[str, list[Device]] = collections.defaultdict(list)
    for each in by_id.values():
        by_type[each.type].append(each)
    types, groups, refusals = list(by_type), [], []
    if beyond := types[MOST_TYPES:]:
        refusals.append(f"The type {beyond[0]} is left out: a host has at most {MOST_TYPES} types.")
    for name in types[:MOST_TYPES]:
        runtime = by_type[name][0].runtime
        if other := next((each for each in by_type[name] if each.runtime != runtime), None):
            refusals.append(
                f"Device {other.id} is left out: the type {name} is for containers or for VMs."
            )
        alike = [each for each in by_type[name] if each.runtime == runtime]
        if len({each.model for each in alike}) > 1:
            refusals.append(f"No flavor can ask for a model of the type {name}: it has several.")
        groups.append(_group(alike))
    return tuple(sorted(groups, key=lambda each: each.type)), next(iter(refusals), None)


def _group(alike: Sequence[Device]) -> records.DeviceGroup:
    first, missing = alike[0], [each for each in alike if each.problem is not None]
    return records.DeviceGroup(
        type=first.type,
        runtime=first.runtime,
        model=first.model if all(each.model == first.model for each in alike) else None,
        working=tuple(each.id for each in alike if each.problem is None),
        missing=tuple(each.id for each in missing),
        missing_in_use=sum(each.server_id is not None for each in missing),
        problem=text.clean(missing[0].problem, _LONGEST_PROBLEM) if missing else None,
    )


def groups(host: records.Host) -> dict[str, records.DeviceGroup]:
    """A host's devices, by resource class."""
    found = host.facts.devices if host.facts else ()
    return {device_names.resource_class(each.type): each for each in found}


def capacities(host: records.Host) -> dict[str, int]:
    """How many devices Placement may allocate, by resource class.

    A missing device counts for as long as a server has it, or that server would seem to have one
    that works. A standby's promise comes from another host, and it has no such server.
    """
    return {
        name: len(group.working) + (0 if host.is_standby else group.missing_in_use)
        for name, group in groups(host).items()
    }


def traits(host: records.Host) -> frozenset[str]:
    found = groups(host).values()
    runtimes = {device_names.runtime_trait(each.type, each.runtime) for each in found}
    models = {device_names.model_trait(each.type, each.model) for each in found if each.model}
    return frozenset(runtimes | models)


def names_in_placement(hosts: Iterable[records.Host]) -> set[str]:
    """The classes and traits that these hosts offer, or promise."""
    return {name for each in hosts for name in (*groups(each.promised), *traits(each.promised))}


def refusal(wanted: DeviceRequest, runtime: str, host: records.Host) -> str | None:
    """Why the host cannot give a server these devices, even if all of its own were free."""
    offered, its_traits = groups(host), traits(host)
    has_enough = all(
        name in offered and len(offered[name].working) >= count
        for name, count in wanted.counts.items()
    )
    if has_enough and wanted.traits_for(runtime) <= its_traits:
        return None
    if not host.has(Capability.DEVICES):
        return (
            "The host's agent is too old for devices. Its owner can upgrade it, with "
            "`openstack nested host upgrade`."
        )
    return (
        f"The host does not offer {wanted} to a {'VM' if runtime == 'vm' else runtime}. Its owner "
        "finds its devices in `openstack nested host show`."
    )


def first_missing(claimed: Iterable[str], host: records.Host) -> str | None:
    """The ID of one of these devices that has vanished or is no longer offered, if any has."""
    working = {each for group in groups(host).values() for each in group.working}
    return min(set(claimed) - working, default=None)
