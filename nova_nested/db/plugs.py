"""The journal of children's ports, from which any crash can be cleaned up."""

from collections.abc import Collection

import msgspec
import sqlalchemy as sa

from nova_nested.db import engine, records
from nova_nested.db.tables import hosts, plugs


def add(connection: sa.Connection, plug: records.Plug) -> None:
    connection.execute(plugs.insert().values(msgspec.structs.asdict(plug)))


def get(connection: sa.Connection, port_id: str) -> records.Plug | None:
    return next(iter(find(connection, port_id=port_id)), None)


def find(connection: sa.Connection, **equal: str) -> list[records.Plug]:
    return engine.read(connection, sa.select(plugs).filter_by(**equal), records.Plug)


def of_worker(connection: sa.Connection, worker_id: str) -> list[records.Plug]:
    served = sa.select(hosts.c.id).filter_by(worker_id=worker_id)
    return engine.read(
        connection, sa.select(plugs).where(plugs.c.host_id.in_(served)), records.Plug
    )


def above(connection: sa.Connection, port_ids: Collection[str]) -> list[records.Plug]:
    """The plugs whose addresses any of these ports carries, through every layer."""
    found: dict[str, records.Plug] = {}
    while port_ids:
        query = sa.select(plugs).where(plugs.c.uplink_id.in_(port_ids))
        layer = [p for p in engine.read(connection, query, records.Plug) if p.port_id not in found]
        found |= {each.port_id: each for each in layer}
        port_ids = [each.port_id for each in layer]
    return list(found.values())


def update(connection: sa.Connection, plug: records.Plug, **values: object) -> None:
    change = plugs.update().filter_by(port_id=plug.port_id, host_id=plug.host_id)
    connection.execute(change.values(revision=plugs.c.revision + 1, **values))


def remove(connection: sa.Connection, plug: records.Plug) -> None:
    mine = {"port_id": plug.port_id, "host_id": plug.host_id, "server_id": plug.server_id}
    connection.execute(plugs.delete().filter_by(**mine))
