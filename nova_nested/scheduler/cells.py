"""Naming a request's cell. Nova loads only that one then, even if it is disabled."""

import collections
from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa
from nova import context as nova_context
from nova import objects
from nova.db.api import api as api_db
from nova.db.api import models

from nova_nested.common import names

_REMEMBERED, _HOSTS_A_QUERY = 100_000, 500
# The UUID of each host's cell, which never changes.
_KNOWN: dict[str, str] = {}


def of_hosts(hosts: Iterable[str]) -> set[str]:
    """The UUIDs of the cells that these are in."""
    return set(_mapped(hosts).values())


def disabled(context: Any) -> set[str]:
    return {each.uuid for each in objects.CellMappingList.get_by_disabled(context, True)}


def roomiest(room: Mapping[str, int]) -> str | None:
    """The cell with the most room, given that of each delegated host."""
    counts = {names.service_name(host_id): count for host_id, count in room.items()}
    totals: collections.Counter[str] = collections.Counter()
    for host, cell in _mapped(counts).items():
        totals[cell] += counts[host]
    return next((cell for cell, _ in totals.most_common()), None)


def name_in(context: Any, spec: Any, cell_uuid: str) -> None:
    """Name the cell in the request, unless Nova has: a server that exists stays in its cell."""
    if "requested_destination" not in spec or spec.requested_destination is None:
        spec.requested_destination = objects.Destination()
    if "cell" not in spec.requested_destination or not spec.requested_destination.cell:
        spec.requested_destination.cell = objects.CellMapping.get_by_uuid(context, cell_uuid)
    spec.requested_destination.allow_cross_cell_move = False


def _mapped(hosts: Iterable[str]) -> dict[str, str]:
    """The cell of each of the hosts that Nova has mapped to one."""
    found = {each: _KNOWN.get(each) for each in hosts}
    missing = [each for each, cell in found.items() if cell is None]
    if len(_KNOWN) > _REMEMBERED:
        _KNOWN.clear()
    for start in range(0, len(missing), _HOSTS_A_QUERY):
        learnt = _read(nova_context.get_admin_context(), missing[start : start + _HOSTS_A_QUERY])
        _KNOWN.update(learnt)
        found |= learnt
    return {each: cell for each, cell in found.items() if cell}


@api_db.context_manager.reader
def _read(context: Any, hosts: list[str]) -> Any:
    host, cell = models.HostMapping, models.CellMapping
    query = sa.select(host.host, cell.uuid).where(cell.id == host.cell_id, host.host.in_(hosts))
    return dict(context.session.execute(query).all())
