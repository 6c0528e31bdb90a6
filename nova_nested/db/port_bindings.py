"""The journal of children's ports, from which any crash can be cleaned up."""

from collections.abc import Collection

import msgspec
import sqlalchemy as sa

from nova_nested.db import engine, records
from nova_nested.db.tables import hosts, port_bindings


def add(connection: sa.Connection, binding: records.PortBinding) -> None:
    connection.execute(port_bindings.insert().values(msgspec.structs.asdict(binding)))


def get(connection: sa.Connection, port_id: str) -> records.PortBinding | None:
    return next(iter(find(connection, port_id=port_id)), None)


def find(connection: sa.Connection, **equal: str) -> list[records.PortBinding]:
    return engine.read(connection, sa.select(port_bindings).filter_by(**equal), records.PortBinding)


def of_worker(connection: sa.Connection, worker_id: str) -> list[records.PortBinding]:
    served = sa.select(hosts.c.id).filter_by(worker_id=worker_id)
    return engine.read(
        connection,
        sa.select(port_bindings).where(port_bindings.c.host_id.in_(served)),
        records.PortBinding,
    )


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


def update(connection: sa.Connection, binding: records.PortBinding, **values: object) -> None:
    change = port_bindings.update().filter_by(port_id=binding.port_id, host_id=binding.host_id)
    connection.execute(change.values(revision=port_bindings.c.revision + 1, **values))


def remove(connection: sa.Connection, binding: records.PortBinding) -> None:
    mine = {"port_id": binding.port_id, "host_id": binding.host_id, "server_id": binding.server_id}
    connection.execute(port_bindings.delete().filter_by(**mine))
