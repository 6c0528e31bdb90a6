"""What `db recover` does with standby hosts, which may have been started since the backup."""

from collections.abc import Collection

import sqlalchemy as sa
from msgspec.structs import replace

from nova_nested.controller.pools import promises
from nova_nested.db import hosts, pools, records


def forget(connection: sa.Connection, host_ids: Collection[str]) -> None:
    """Remove the backup's standbys, so that Nova alone says what each of them is now."""
    for host in hosts.with_ids(connection, host_ids):
        if host.is_standby and host.phase is records.Phase.DELEGATED:
            hosts.remove(connection, host.id)


def withdraw(connection: sa.Connection, host: records.Host) -> None:
    """Add the record by which a standby is removed from Nova, with any parent that boots for it."""
    # Any pool of the zone will do: it only marks the parent as one that we booted.
    pool = next(iter(pools.find(connection, zone_id=host.zone_id)), None)
    withdrawn = replace(
        host,
        phase=records.Phase.RECLAIMING,
        status=records.Status.RECLAIMING,
        pool_id=pool and pool.id,
        standby=records.Standby(promise=promises.NOTHING, number=0, is_offered=False),
        dormant=True,
    )
    hosts.add(connection, withdrawn)
