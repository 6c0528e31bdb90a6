"""Following a host down through its parents to the metal."""

from collections.abc import Callable

import sqlalchemy as sa

from nova_nested.common import aggregate_metadata, names
from nova_nested.db import hosts, records


def trace(
    host: records.Host, find: Callable[[str], records.Host | None]
) -> aggregate_metadata.Lineage:
    parents: list[str] = []
    machine = names.service_name(host.id)
    layer: records.Host | None = host
    while layer and layer.parent_id and layer.parent and len(parents) < aggregate_metadata.DEEPEST:
        parents.append(layer.parent_id)
        machine = layer.parent.stands_on
        below_id = names.host_id_of(machine)
        layer = find(below_id) if below_id else None
    return aggregate_metadata.Lineage(aggregate_metadata.machine_id(machine), tuple(parents))


def depth_on(connection: sa.Connection, nova_host: str | None) -> int:
    """The depth of a host whose parent runs there."""
    below_id = names.host_id_of(nova_host)
    below = hosts.get(connection, below_id) if below_id else None
    return below.depth + 1 if below else 1
