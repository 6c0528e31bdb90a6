"""The records behind one served host."""

import dataclasses
from typing import Self

import sqlalchemy as sa

from nova_nested.common import lineage
from nova_nested.db import hosts, records, zones


@dataclasses.dataclass(frozen=True)
class Delegation:
    """A host and its zone, as read together."""

    host: records.Host
    zone: records.Zone
    # The servers that the host stands on.
    parents: tuple[str, ...]

    @classmethod
    def read(cls, connection: sa.Connection, host_id: str) -> Self | None:
        host = hosts.get(connection, host_id)
        zone = zones.get(connection, host.zone_id) if host else None
        if not host or not zone:
            return None
        below = lineage.trace(host, lambda other: hosts.get(connection, other))
        return cls(host, zone, below.parents)
