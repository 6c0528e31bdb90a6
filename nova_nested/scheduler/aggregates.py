"""Reading aggregates at a cost that grows only with their size.

Nova's own queries return a row for each pair of a host and an item of metadata.
"""

from typing import Any

import sqlalchemy as sa
from nova import objects
from nova.db.api import api as api_db
from nova.db.api import models

_MEMBER, _ITEM = models.AggregateHost, models.AggregateMetadata


def get(context: Any, uuid: str) -> Any:
    table = models.Aggregate
    found = _read(context, sa.select(table.id).where(table.uuid == uuid)) if uuid.isascii() else ()
    return next(iter(found), None)


def of_host(context: Any, host: str, with_hosts: bool = True) -> list[Any]:
    ids = sa.select(_MEMBER.aggregate_id).where(_MEMBER.host == host)
    return list(_read(context, ids, with_hosts))


def having(context: Any, key: str, value: str | None = None, with_hosts: bool = True) -> list[Any]:
    ids = sa.select(_ITEM.aggregate_id).where(_ITEM.key == key)
    ids = ids if value is None else ids.where(_ITEM.value == value)
    return list(_read(context, ids, with_hosts))


@api_db.context_manager.writer
def add_host(context: Any, aggregate_id: int, host: str) -> None:
    _MEMBER(aggregate_id=aggregate_id, host=host).save(context.session)


@api_db.context_manager.reader
def _read(context: Any, ids: Any, with_hosts: bool = True) -> Any:
    def rows(own_id: Any, among: Any, *columns: Any) -> Any:
        return context.session.execute(sa.select(own_id, *columns).where(own_id.in_(among))).all()

    table = models.Aggregate
    if not (found := rows(table.id, ids, table.uuid, table.name)):
        return ()
    hosts: dict[int, list[str]] = {number: [] for number, _, _ in found}
    items: dict[int, dict[str, str]] = {number: {} for number in hosts}
    for number, host in rows(_MEMBER.aggregate_id, list(hosts), _MEMBER.host) if with_hosts else ():
        hosts[number].append(host)
    for number, key, value in rows(_ITEM.aggregate_id, list(items), _ITEM.key, _ITEM.value):
        items[number][key] = value
    return [
        objects.Aggregate(context, id=n, uuid=uuid, name=name, hosts=hosts[n], metadata=items[n])
        for n, uuid, name in found
    ]
