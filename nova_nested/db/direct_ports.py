"""The tunnelled ports of running servers, which may have direct paths."""

from typing import NamedTuple

import sqlalchemy as sa

from nova_nested.db import engine, records
from nova_nested.db.tables import hosts, port_bindings


class Entry(NamedTuple):
    """Where a port is."""

    port_id: str
    host_id: str
    server_id: str
    # In a live migration.
    is_moving: bool


def in_zones_of(
    connection: sa.Connection, worker_id: str
) -> tuple[list[Entry], dict[str, records.Host]]:
    """The ports in the zones in which a worker serves a host that has one, and their hosts.

    Those of the worker's hosts that may still have a table are among the hosts too.
    """
    own = port_bindings.c
    # A port keeps its service's name while it goes from one service to another.
    runs = own.tunnel_host.is_not(None)
    has_ports, is_served = (
        hosts.c.id.in_(sa.select(own.host_id).where(runs)),
        hosts.c.worker_id == worker_id,
    )
    zone_ids = set(connection.scalars(sa.select(hosts.c.zone_id).where(is_served, has_ports)))
    in_zones = hosts.c.zone_id.in_(zone_ids)
    wanted = sa.select(hosts).where(
        (in_zones & has_ports) | (is_served & hosts.c.peers.is_not(None))
    )
    found = {each.id: each for each in engine.read(connection, wanted, records.Host)}
    ports = sa.select(own.port_id, own.host_id, own.server_id, own.other.is_not(None))
    ports = ports.where(runs, own.host_id.in_(sa.select(hosts.c.id).where(in_zones)))
    entries = (Entry(*row) for row in connection.execute(ports.order_by(own.port_id)))
    return [each for each in entries if each.host_id in found], found
