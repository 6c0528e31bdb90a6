"""Servers that Nova has given up, and that their host has still to destroy."""

import sqlalchemy as sa

from nova_nested.db.tables import debts


def add(connection: sa.Connection, host_id: str, server_id: str) -> None:
    remove(connection, host_id, server_id)
    connection.execute(debts.insert().values(host_id=host_id, server_id=server_id))


def of_host(connection: sa.Connection, host_id: str) -> list[str]:
    return list(connection.scalars(sa.select(debts.c.server_id).filter_by(host_id=host_id)))


def remove(connection: sa.Connection, host_id: str, server_id: str) -> None:
    connection.execute(debts.delete().filter_by(host_id=host_id, server_id=server_id))
