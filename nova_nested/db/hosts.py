"""Reading and writing hosts."""

import functools
from collections.abc import Collection, Mapping

import msgspec
import sqlalchemy as sa

from nova_nested.db import engine, paging, records
from nova_nested.db.tables import hosts, join_tokens, pending_deletes, volume_exports

_OFFER_SETTINGS = (
    *("reserved_vcpus", "reserved_memory_mb", "reserved_disk_gb"),
    *("cpu_ratio", "memory_ratio", "disk_ratio"),
)


def add(connection: sa.Connection, host: records.Host) -> None:
    connection.execute(hosts.insert().values(msgspec.structs.asdict(host)))


def get(connection: sa.Connection, host_id: str, lock: bool = False) -> records.Host | None:
    query = sa.select(hosts).filter_by(id=host_id)
    found = engine.read(connection, query.with_for_update() if lock else query, records.Host)
    return found[0] if found else None


def find(
    connection: sa.Connection, page: paging.Page | None = None, **equal: object
) -> list[records.Host]:
    """The matching hosts. Dormant ones are left out, unless `dormant` is True or None."""
    equal = {"dormant": False} | equal
    return engine.read(connection, paging.select(connection, hosts, equal, page), records.Host)


def with_ids(connection: sa.Connection, host_ids: Collection[str]) -> list[records.Host]:
    return engine.read(connection, sa.select(hosts).where(hosts.c.id.in_(host_ids)), records.Host)


def offering(connection: sa.Connection, zone_id: str) -> list[records.Host]:
    """A zone's hosts that have reported, with only their IDs and what decides their capacity.

    A worker needs this whenever one of them reports, so what has not changed is not decoded again.
    """
    texts = (sa.type_coerce(each, sa.Text) for each in (hosts.c.facts, hosts.c.parent))
    query = sa.select(hosts.c.id, *texts, *(hosts.c[each] for each in _OFFER_SETTINGS))
    rows = connection.execute(query.where(hosts.c.zone_id == zone_id, hosts.c.facts.is_not(None)))
    return [_offerer(*row) for row in rows]


@functools.lru_cache(4096)
def _offerer(host_id: str, facts: str, parent: str | None, *settings: float) -> records.Host:
    fields = {
        **dict.fromkeys(("zone_id", "project_id", "name"), ""),
        **dict.fromkeys(("created_at", "updated_at"), records.now()),
        **dict(zip(_OFFER_SETTINGS, settings, strict=True)),
        "id": host_id,
        "facts": msgspec.json.decode(facts),
        "parent": parent and msgspec.json.decode(parent),
    }
    return msgspec.convert(fields, records.Host)


def connections(connection: sa.Connection) -> dict[str, bool]:
    """Whether each host is recorded as connected."""
    return dict(connection.execute(sa.select(hosts.c.id, hosts.c.connected)).tuples().all())


def names(connection: sa.Connection, zone_ids: Collection[str]) -> dict[str, str]:
    """The names of these zones' hosts, by their IDs."""
    query = sa.select(hosts.c.id, hosts.c.name).where(hosts.c.zone_id.in_(zone_ids))
    return dict(connection.execute(query).tuples().all()) if zone_ids else {}


def count(connection: sa.Connection, **equal: object) -> int:
    query = sa.select(sa.func.count()).select_from(hosts).filter_by(dormant=False, **equal)
    return connection.execute(query).scalar_one()


def update(connection: sa.Connection, /, host_id: str, **values: object) -> None:
    """Change a host, and have its worker act on the change."""
    _update(connection, {"id": host_id}, revision=hosts.c.revision + 1, **values)


def touch(connection: sa.Connection, /, **equal: str) -> None:
    """Have the workers read these hosts' zones and quotas again."""
    _update(connection, equal, revision=hosts.c.revision + 1)


def set_status(
    connection: sa.Connection,
    host: records.Host,
    status: records.Status,
    conditions: tuple[records.Condition, ...],
) -> bool:
    """Set a host's status. Do nothing and return False if it has changed since it was read."""
    return _update(
        connection, {"id": host.id, "revision": host.revision}, status=status, conditions=conditions
    )


def remove(connection: sa.Connection, host_id: str) -> None:
    connection.execute(pending_deletes.delete().filter_by(host_id=host_id))
    connection.execute(join_tokens.delete().filter_by(host_id=host_id))
    # The row of an export that may still run is needed to fence it.
    connection.execute(volume_exports.delete().filter_by(host_id=host_id, clients=None))
    connection.execute(hosts.delete().filter_by(id=host_id))


def _update(connection: sa.Connection, equal: Mapping[str, object], **values: object) -> bool:
    change = hosts.update().filter_by(**equal).values(updated_at=records.now(), **values)
    return bool(connection.execute(change).rowcount)
