"""The journal of children's ports, from which any crash can be cleaned up."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from nova_nested.db import engine, records
from nova_nested.db.tables import hosts, port_bindings

_VALUES_A_QUERY = 500


def add(connection: sa.Connection, binding: records.PortBinding) -> None:
    connection.execute(port_bindings.insert().values(msgspec.structs.asdict(binding)))


def get(connection: sa.Connection, port_id: str) -> records.PortBinding | None:
    return next(iter(find(connection, port_id=port_id)), None)


def find(connection: sa.Connection, **equal: str) -> list[records.PortBinding]:
    return engine.read(connection, sa.select(port_bindings).filter_by(**equal), records.PortBinding)


def ids_on(connection: sa.Connection, host_id: str) -> list[str]:
    return list(connection.scalars(sa.select(port_bindings.c.port_id).filter_by(host_id=host_id)))


class Entry(NamedTuple):
    """Enough of a binding to see that it has changed, which is quick to read for thousands."""

    host_id: str
    server_id: str
    revision: int
    is_in_transit: bool


def index(connection: sa.Connection, worker_id: str | None = None) -> dict[str, Entry]:
    """The bindings by port ID, of that worker's hosts or else of all."""
    own = port_bindings.c
    query = sa.select(
        own.port_id, own.host_id, own.server_id, own.revision, own.in_transit_since.is_not(None)
    )
    if worker_id:
        query = query.where(own.host_id.in_(sa.select(hosts.c.id).filter_by(worker_id=worker_id)))
    return {port_id: Entry(*rest) for port_id, *rest in connection.execute(query)}


def among(
    connection: sa.Connection, values: Iterable[str], by: str = "port_id"
) -> list[records.PortBinding]:
    """The bindings whose column `by` has one of the values."""
    wanted, found = sorted(set(values)), []
    for start in range(0, len(wanted), _VALUES_A_QUERY):
        is_wanted = port_bindings.c[by].in_(wanted[start : start + _VALUES_A_QUERY])
        query = sa.select(port_bindings).where(is_wanted)
        found += engine.read(connection, query, records.PortBinding)
    return found


def paired(connection: sa.Connection) -> dict[str, list[str]]:
    """The addresses that are allowed on the ports below a port, by its ID, where there are any."""
    own = port_bindings.c
    query = sa.select(own.port_id, own.paired).where(own.paired != ())
    return dict(connection.execute(query).tuples().all())


def above(connection: sa.Connection, port_ids: Collection[str]) -> list[records.PortBinding]:
    """The bindings whose addresses any of these ports carries, through every layer."""
    found: dict[str, records.PortBinding] = {}
    while port_ids:
        query = sa.select(port_bindings).where(port_bindings.c.uplink_id.in_(port_ids))
        layer = [
            p for p in engine.read(connection, query, records.PortBinding) if p.port_id not in found
        ]
        found |= {each.port_id: each for each in layer}
        port_ids = [each.port_id for each in layer]
    return list(found.values())


def update(connection: sa.Connection, /, binding: records.PortBinding, **values: object) -> None:
    change = port_bindings.update().filter_by(port_id=binding.port_id, host_id=binding.host_id)
    connection.execute(change.values(revision=port_bindings.c.revision + 1, **values))


def remove(connection: sa.Connection, binding: records.PortBinding) -> None:
    mine = {"port_id": binding.port_id, "host_id": binding.host_id, "server_id": binding.server_id}
    connection.execute(port_bindings.delete().filter_by(**mine))
