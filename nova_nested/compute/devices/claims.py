"""Which of a host's devices belong to which server.

Nova's claim picks a server's devices and stores them with the server, and during a move in its
migration context. Those records are the only ones, so a claim outlives every restart.
"""

import collections
from collections.abc import Collection, Iterator
from typing import Any

from nova import objects
from nova.compute import task_states

from nova_nested.common import devices as device_names
from nova_nested.common.devices import DeviceRequest
from nova_nested.common.exceptions import Unusable
from nova_nested.compute.host.context import HostContext
from nova_nested.db import records
from nova_nested.sandbox import devices

_UNCLAIMED = (
    "The server's flavor asks for {wanted}, but Nova has not claimed that for it on this host. "
    "Migrate the server, or shelve and unshelve it."
)
MISSING = (
    "The server's device {device} is missing on its host. The host's owner can bring it back. Or "
    "move the server, or resize it to a flavor without devices."
)


def claimable(host: records.Host) -> dict[str, set[Any]]:
    """The devices that Nova's claim may pick, as its `Resource`s, by resource class."""
    return {
        name: {
            objects.Resource(provider_uuid=host.id, resource_class=name, identifier=each)
            for each in group.working
        }
        for name, group in devices.groups(host).items()
    }


def of_server(server: Any, host_id: str) -> tuple[str, ...]:
    """The IDs of a server's devices on a host. Raises Unusable unless they are its flavor's."""
    if not (wanted := DeviceRequest.of(server.flavor.extra_specs)):
        return ()
    # A failed evacuation leaves its migration context, which Nova applies to a later rebuild.
    for claim in _claims(server, with_next=False):
        here = [each for each in claim if each.provider_uuid == host_id]
        if collections.Counter(each.resource_class for each in here) == wanted.counts:
            return tuple(sorted(each.identifier for each in here))
    raise Unusable(_UNCLAIMED.format(wanted=wanted))


def first_missing(claim: Any, host: records.Host) -> str | None:
    """The ID of a device in one of Nova's claims that this host no longer has, if there is one."""
    here = (each.identifier for each in claim or () if each.provider_uuid == host.id)
    return devices.first_missing(here, host)


def taken(host: HostContext, placement: Any, context: Any, claimant: str) -> set[str] | None:
    """The IDs of the devices that a claim must leave alone. None if it needs no device.

    A device is taken for as long as Placement counts it, so the two cannot disagree. The tracker's
    own tally can: it forgets a device during a revert, and keeps one after a resize on one host.
    """
    if not devices.groups(host.record):
        return None
    allocations = placement.get_allocations_for_resource_provider(context, host.id).allocations
    consumers = {
        consumer
        for consumer, held in allocations.items()
        if any(map(device_names.is_class, held["resources"]))
    }
    if claimant not in consumers:
        return None
    ids = {
        each.identifier
        for server in _servers_of(context.elevated(), consumers - {claimant})
        for claim in _claims(server, with_next=server.task_state != task_states.RESIZE_REVERTING)
        for each in claim
        if each.provider_uuid == host.id
    }
    # The old copy of an evacuated server, for one, is in no record of Nova's.
    return ids | host.link.report.devices_held_besides(claimant)


def _servers_of(context: Any, consumers: Collection[str]) -> list[Any]:
    """The servers behind Placement's consumers, each of which is a server or its move."""
    if not consumers:
        return []
    moves = objects.MigrationList.get_by_filters(context, {"uuid": list(consumers)})
    wanted = {"uuid": [*consumers, *(each.instance_uuid for each in moves)], "deleted": False}
    attributes = ["resources", "migration_context"]
    return list(objects.InstanceList.get_by_filters(context, wanted, expected_attrs=attributes))


def _claims(server: Any, with_next: bool) -> Iterator[Any]:
    """A server's present claim, the one from before its move, and the one for after it."""
    yield server.resources or ()
    if move := server.migration_context:
        for field in ("old_resources", "new_resources") if with_next else ("old_resources",):
            yield (field in move and getattr(move, field)) or ()
