"""The copies of the tunnel service, and the ports that each holds."""

import datetime
from collections.abc import Collection
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from nova_nested.db import engine, records
from nova_nested.db import port_bindings as journal
from nova_nested.db.tables import hosts, port_bindings, tunnel_services

# A restart must not make every host lose its networks in the scheduler's eyes.
_REMEMBERED = datetime.timedelta(minutes=5)
# Each move interrupts a port, so a service that fails again and again gets none back.
_PROBATION = datetime.timedelta(seconds=30)
_PROBLEM_CHARACTERS = 255


class Session(NamedTuple):
    """The key with which a host may connect, and the worker that serves it."""

    key_fingerprint: str
    worker_id: str | None
    epoch: int


def keep_alive(
    connection: sa.Connection, host: str, seconds: int, problem: str | None = None
) -> None:
    """Renew a service's lease. With a problem, end it."""
    now, own = records.now(), tunnel_services.c
    query = sa.select(own.healthy_since).where(own.host == host, own.expires_at > now)
    values = {
        "expires_at": now + datetime.timedelta(seconds=0 if problem else seconds),
        "healthy_since": None if problem else connection.scalar(query) or now,
        "problem": problem and problem[:_PROBLEM_CHARACTERS],
    }
    change = tunnel_services.update().filter_by(host=host).values(values)
    if not connection.execute(change).rowcount:
        connection.execute(tunnel_services.insert().values(host=host, **values))


def forget(connection: sa.Connection, host: str) -> None:
    connection.execute(tunnel_services.delete().filter_by(host=host))


def services(connection: sa.Connection) -> list[records.TunnelService]:
    return engine.read(connection, sa.select(tunnel_services), records.TunnelService)


def live(connection: sa.Connection) -> frozenset[str]:
    return frozenset(e.host for e in services(connection) if e.expires_at > records.now())


def steady(connection: sa.Connection) -> frozenset[str]:
    """The services that have been healthy for long enough to get their ports back."""
    now = records.now()
    return frozenset(
        each.host
        for each in services(connection)
        if each.expires_at > now and each.healthy_since and each.healthy_since <= now - _PROBATION
    )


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


def in_use(connection: sa.Connection) -> set[tuple[str, str]]:
    """Each host's ID, with each service that holds a tap for it."""
    own = port_bindings.c
    query = sa.select(own.host_id, own.tunnel_host).where(own.tap.is_not(None)).distinct()
    return set(connection.execute(query).tuples())


def sessions(connection: sa.Connection, host_ids: Collection[str]) -> dict[str, Session]:
    """The sessions of those of these hosts that may connect, by host ID."""
    own = hosts.c
    query = sa.select(own.id, own.parent, own.key_fingerprint, own.worker_id, own.epoch).where(
        own.id.in_(host_ids),
        own.phase == records.Phase.DELEGATED,
        own.key_fingerprint.is_not(None),
        own.quarantine.is_(None),
    )
    return {
        host_id: Session(*rest)
        for host_id, parent, *rest in connection.execute(query)
        if not parent or msgspec.convert(parent, records.Parent).state != records.ParentState.GONE
    }


def displace(connection: sa.Connection, host_id: str, service: str) -> list[records.PortBinding]:
    """Take a host's ports from a service that has failed, and note that they are to go back."""
    found = ports(connection, host_id=host_id, tunnel_host=service)
    for each in found:
        journal.update(connection, each, tap=None, tunnel_home=each.tunnel_home or service)
    return found


def clear_taps(connection: sa.Connection, /, **equal: str) -> list[records.PortBinding]:
    """Note that these tunnelled ports are unplugged. Return their bindings as they were."""
    found = ports(connection, **equal)
    for each in found:
        journal.update(connection, each, tap=None)
    return found
