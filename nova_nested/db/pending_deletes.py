"""Servers that Nova has given up, and that their host has still to destroy."""

import sqlalchemy as sa

from nova_nested.db.tables import pending_deletes


def add(connection: sa.Connection, host_id: str, server_id: str) -> None:
    remove(connection, host_id, server_id)
    connection.execute(pending_deletes.insert().values(host_id=host_id, server_id=server_id))


def of_host(connection: sa.Connection, host_id: str) -> list[str]:
    return list(
        connection.scalars(sa.select(pending_deletes.c.server_id).filter_by(host_id=host_id))
    )


def remove(connection: sa.Connection, host_id: str, server_id: str) -> None:
    connection.execute(pending_deletes.delete().filter_by(host_id=host_id, server_id=server_id))
