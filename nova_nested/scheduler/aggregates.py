"""Reading aggregates at a cost that grows with their size.

Nova's own queries return a row for each pair of a host and an item of metadata, and a zone has
items for each of its hosts.
"""

from typing import Any

import sqlalchemy as sa
from nova import objects
from nova.db.api import api as api_db
from nova.db.api import models

_MEMBER, _ITEM = models.AggregateHost, models.AggregateMetadata


def of_host(context: Any, host: str) -> list[Any]:
    return list(_read(context, sa.select(_MEMBER.aggregate_id).where(_MEMBER.host == host)))


def having(context: Any, key: str, value: str | None = None) -> list[Any]:
    matching = sa.select(_ITEM.aggregate_id).where(_ITEM.key == key)
    return list(_read(context, matching if value is None else matching.where(_ITEM.value == value)))


@api_db.context_manager.reader
def _read(context: Any, ids: Any) -> Any:
    def rows(own_id: Any, *columns: Any) -> Any:
        return context.session.execute(sa.select(own_id, *columns).where(own_id.in_(ids))).all()

    table = models.Aggregate
    found = {
        number: objects.Aggregate(context, id=number, uuid=uuid, name=name, hosts=[], metadata={})
        for number, uuid, name in rows(table.id, table.uuid, table.name)
    }
    if not found:
        return ()
    # One that was made between these queries is left out.
    for number, host in rows(_MEMBER.aggregate_id, _MEMBER.host):
        if number in found:
            found[number].hosts.append(host)
    for number, key, value in rows(_ITEM.aggregate_id, _ITEM.key, _ITEM.value):
        if number in found:
            found[number].metadata[key] = value
    return found.values()
