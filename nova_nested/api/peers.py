"""Which of its peers a host reaches directly."""

from collections.abc import Sequence

import sqlalchemy as sa

from nova_nested.api.schemas import host as schema
from nova_nested.db import hosts, leases, records
from nova_nested.protocol.messages import Capability

SINCE = (1, 7)


def views(connection: sa.Connection, found: Sequence[records.Host]) -> dict[str, list[schema.Peer]]:
    """The peers of each of these hosts, by its ID."""
    names = hosts.names(connection, {each.zone_id for each in found if each.peers})
    workers = leases.live_workers(connection) if names else ()

    def path(host: records.Host, is_direct: bool) -> schema.Path:
        if not host.connected or host.worker_id not in workers:
            return schema.Path.UNKNOWN
        return schema.Path.DIRECT if is_direct else schema.Path.RELAY

    def of(host: records.Host) -> list[schema.Peer]:
        # An agent that was rolled back has left its last word behind.
        said = (host.has(Capability.DIRECT_PATHS) and host.peers) or {}
        known = (each for each in said.items() if each[0] in names)
        peers = (schema.Peer(key, names[key], path(host, is_direct)) for key, is_direct in known)
        return sorted(peers, key=lambda each: each.name)

    return {each.id: of(each) for each in found}
