"""Which worker serves which host, and which controller acts.

A worker keeps one row alive, and with it the leases of all its hosts. Each grant raises the
host's epoch, and writes under an older epoch change nothing.
"""

import dataclasses
import datetime

import sqlalchemy as sa

from nova_nested.db import records
from nova_nested.db.tables import hosts, leaders, workers

_LONG_AGO = datetime.datetime(2000, 1, 1, tzinfo=datetime.UTC)
_FREE = {"worker_id": None, "connected": False, "contested": False, "stalls": None}


@dataclasses.dataclass(frozen=True)
class Lease:
    """One worker's turn at serving one host."""

    host_id: str
    epoch: int


def keep_alive(
    connection: sa.Connection,
    worker_id: str,
    seconds: int,
    gateway_since: datetime.datetime | None = None,
    peer_address: str | None = None,
) -> None:
    expires_at = records.now() + datetime.timedelta(seconds=seconds)
    values: dict[str, object] = {"expires_at": expires_at, "gateway_since": gateway_since}
    # A worker that has just started has yet to hear from its gateway, which has served on.
    values |= {"peer_address": peer_address} if peer_address else {}
    if not connection.execute(workers.update().filter_by(id=worker_id).values(values)).rowcount:
        connection.execute(workers.insert().values(id=worker_id, **values))


def reachable_since(connection: sa.Connection) -> datetime.datetime | None:
    """The time since which every live worker has had its gateway, or None if there is none."""
    query = sa.select(workers.c.gateway_since).where(workers.c.expires_at > records.now())
    moments = list(connection.scalars(query))
    return max(moments) if moments and None not in moments else None


def live_workers(connection: sa.Connection) -> frozenset[str]:
    query = sa.select(workers.c.id).where(workers.c.expires_at > records.now())
    return frozenset(connection.scalars(query))


def peer_addresses(connection: sa.Connection) -> dict[str, str | None]:
    """The address of each live worker's gateway."""
    query = sa.select(workers).where(workers.c.expires_at > records.now())
    return {row.id: row.peer_address for row in connection.execute(query)}


def gateway_addresses(connection: sa.Connection) -> dict[str, str]:
    """The address of every worker's gateway, which serves its grants while the worker is down."""
    query = sa.select(workers).where(workers.c.peer_address.is_not(None))
    return {row.id: row.peer_address for row in connection.execute(query)}


def acquire(connection: sa.Connection, host: records.Host, worker_id: str) -> Lease | None:
    """Take a locked host's lease, or ask the live worker that has it to let go."""
    change = hosts.update().filter_by(id=host.id)
    # The worker of a standby only stands in for its agent, and has nothing to finish.
    is_held = host.worker_id != worker_id and (host.connected or not host.is_standby)
    if is_held and host.worker_id in live_workers(connection):
        connection.execute(change.values(contested=True, revision=hosts.c.revision + 1))
        return None
    connection.execute(change.values({**_FREE, "worker_id": worker_id, "epoch": host.epoch + 1}))
    return Lease(host.id, host.epoch + 1)


def revisions(connection: sa.Connection, worker_id: str) -> dict[Lease, int]:
    query = sa.select(hosts.c.id, hosts.c.epoch, hosts.c.revision).filter_by(worker_id=worker_id)
    return {Lease(row.id, row.epoch): row.revision for row in connection.execute(query)}


def summary(connection: sa.Connection, worker_id: str) -> tuple[int, ...]:
    """Differs once one of the worker's hosts has changed or been lost, unless it got another."""
    totals = (sa.func.count(), sa.func.sum(hosts.c.epoch), sa.func.sum(hosts.c.revision))
    query = sa.select(*totals).where(hosts.c.worker_id == worker_id)
    return tuple(int(each or 0) for each in connection.execute(query).one())


def write(connection: sa.Connection, /, lease: Lease, **values: object) -> None:
    connection.execute(
        hosts.update().filter_by(id=lease.host_id, epoch=lease.epoch).values(**values)
    )


def release(connection: sa.Connection, lease: Lease) -> None:
    write(connection, lease, **_FREE)


def forget_worker(connection: sa.Connection, worker_id: str) -> None:
    """End a worker's leases. Its row stays, for its gateway's address."""
    connection.execute(hosts.update().filter_by(worker_id=worker_id).values(_FREE))
    connection.execute(workers.update().filter_by(id=worker_id).values(expires_at=_LONG_AGO))


def remove_worker(connection: sa.Connection, worker_id: str) -> bool:
    """Remove a worker's row. Return False if there is none."""
    return bool(connection.execute(workers.delete().filter_by(id=worker_id)).rowcount)


def lead(connection: sa.Connection, controller_id: str, seconds: int) -> bool:
    """Take or keep the controllers' one lease. False while another has it."""
    now = records.now()
    mine = leaders.update().where(
        (leaders.c.holder == controller_id) | (leaders.c.expires_at <= now)
    )
    values = {"holder": controller_id, "expires_at": now + datetime.timedelta(seconds=seconds)}
    return bool(connection.execute(mine.values(values)).rowcount)


def has_leader(connection: sa.Connection) -> bool:
    return bool(connection.scalar(sa.select(leaders.c.expires_at > records.now())))
