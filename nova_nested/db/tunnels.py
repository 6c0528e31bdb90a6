"""The copies of the tunnel service, and the ports that each holds."""

import datetime
from collections.abc import Collection

import sqlalchemy as sa

from nova_nested.db import engine, records
from nova_nested.db import port_bindings as journal
from nova_nested.db.tables import hosts, port_bindings, tunnel_services

# A restart must not make every host lose its networks in the scheduler's eyes.
_REMEMBERED = datetime.timedelta(minutes=5)


def keep_alive(connection: sa.Connection, host: str, seconds: int) -> None:
    expires_at = records.now() + datetime.timedelta(seconds=seconds)
    change = tunnel_services.update().filter_by(host=host).values(expires_at=expires_at)
    if not connection.execute(change).rowcount:
        connection.execute(tunnel_services.insert().values(host=host, expires_at=expires_at))


def forget(connection: sa.Connection, host: str) -> None:
    connection.execute(tunnel_services.delete().filter_by(host=host))


def services(connection: sa.Connection) -> list[records.TunnelService]:
    return engine.read(connection, sa.select(tunnel_services), records.TunnelService)


def live(connection: sa.Connection) -> frozenset[str]:
    return frozenset(e.host for e in services(connection) if e.expires_at > records.now())


def has_run_lately(connection: sa.Connection) -> bool:
    return any(each.expires_at > records.now() - _REMEMBERED for each in services(connection))


def ports(connection: sa.Connection, **equal: str) -> list[records.PortBinding]:
    """The ports that are to have a tap."""
    query = sa.select(port_bindings).filter_by(**equal).where(port_bindings.c.tap.is_not(None))
    return engine.read(connection, query, records.PortBinding)


def loads(connection: sa.Connection) -> dict[str, int]:
    """How many taps each service has."""
    column = port_bindings.c.tunnel_host
    query = sa.select(column, sa.func.count(port_bindings.c.tap)).group_by(column)
    return {host: count for host, count in connection.execute(query) if host}


def sessions(connection: sa.Connection, host_ids: Collection[str]) -> dict[str, tuple[str, int]]:
    """The key's fingerprint and the lease's epoch of each of these hosts that may connect."""
    query = sa.select(hosts.c.id, hosts.c.key_fingerprint, hosts.c.epoch).where(
        hosts.c.id.in_(host_ids), hosts.c.quarantine.is_(None)
    )
    return {row.id: (row.key_fingerprint, row.epoch) for row in connection.execute(query)}


def clear_taps(connection: sa.Connection, /, **equal: str) -> list[records.PortBinding]:
    """Note that these tunnelled ports are unplugged. Return their bindings as they were."""
    found = ports(connection, **equal)
    for each in found:
        journal.update(connection, each, tap=None)
    return found
