"""Counting a host's breaches of the protocol."""

import datetime

import sqlalchemy as sa

from nova_nested.db import hosts, records

CLEAN_RECORD = {"quarantine": None, "offences": 0, "offending_since": None}


def record(
    connection: sa.Connection, host_id: str, offence: str, most: int, seconds: int
) -> records.Host | None:
    """Return the host if this offence has put it in quarantine."""
    host = hosts.get(connection, host_id, lock=True)
    if host is None or host.quarantine:
        return None
    now, since, count = records.now(), host.offending_since, host.offences + 1
    if since is None or now - since > datetime.timedelta(seconds=seconds):
        since, count = now, 1
    why = f"It broke the protocol {count} times, last with: {offence}." if count >= most else None
    hosts.update(connection, host_id, offences=count, offending_since=since, quarantine=why)
    return hosts.get(connection, host_id) if why else None
