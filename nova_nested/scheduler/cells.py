"""Naming a request's cell. Nova loads only that one then, even if it is disabled."""

import collections
import functools
from collections.abc import Iterable, Mapping
from typing import Any

from nova import context as nova_context
from nova import exception, objects

from nova_nested.common import names

_REMEMBERED = 100_000


def of_hosts(hosts: Iterable[str]) -> set[str]:
    """The UUIDs of the cells that these are in."""
    return set(filter(None, map(_uuid_of, hosts)))


def disabled(context: Any) -> set[str]:
    return {each.uuid for each in objects.CellMappingList.get_by_disabled(context, True)}


def roomiest(room: Mapping[str, int]) -> str | None:
    """The cell with the most room, given that of each delegated host."""
    totals: collections.Counter[str | None] = collections.Counter()
    for host_id, count in room.items():
        totals[_uuid_of(names.service_name(host_id))] += count
    return next((cell for cell, _ in totals.most_common() if cell), None)


def name_in(context: Any, spec: Any, cell_uuid: str) -> None:
    """Name the cell in the request, unless Nova has: a server that exists stays in its cell."""
    if "requested_destination" not in spec or spec.requested_destination is None:
        spec.requested_destination = objects.Destination()
    if "cell" not in spec.requested_destination or not spec.requested_destination.cell:
        spec.requested_destination.cell = objects.CellMapping.get_by_uuid(context, cell_uuid)
    spec.requested_destination.allow_cross_cell_move = False


def _uuid_of(host: str) -> str | None:
    try:
        return _mapped(host)
    except exception.HostMappingNotFound:
        return None


@functools.lru_cache(_REMEMBERED)
def _mapped(host: str) -> str:
    """The cell of a host, which never changes."""
    mapping = objects.HostMapping.get_by_host(nova_context.get_admin_context(), host)
    return str(mapping.cell_mapping.uuid)
