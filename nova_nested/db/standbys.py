"""Reading standby hosts, and the leases by which a worker stands in for their agents."""

from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from nova_nested.db import hosts, leases, records, tables


class Entry(NamedTuple):
    """Enough of a standby's record to tell whether it has to be read again."""

    revision: int
    epoch: int
    worker_id: str | None


def index(connection: sa.Connection) -> dict[str, Entry]:
    """Every host that is a standby, or was one until lately, by its ID."""
    table = tables.hosts
    columns = (table.c.id, table.c.revision, table.c.epoch, table.c.worker_id)
    rows = connection.execute(sa.select(*columns).where(table.c.standby.is_not(None)))
    return {row.id: Entry(*row[1:]) for row in rows}


def adopt(
    connection: sa.Connection, host_id: str, worker_id: str, live: Collection[str]
) -> leases.Lease | None:
    """Take the lease of a standby that no live worker has."""
    host = hosts.get(connection, host_id, lock=True)
    if host is None or not host.is_standby or host.phase is records.Phase.RETIRED:
        return None
    return None if host.worker_id in live else leases.acquire(connection, host, worker_id)


def note_registered(connection: sa.Connection, host_id: str) -> None:
    host = hosts.get(connection, host_id, lock=True)
    if host and host.standby and not host.standby.is_registered:
        hosts.update(connection, host_id, standby=replace(host.standby, is_registered=True))
