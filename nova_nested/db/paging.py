"""Reading a table a page at a time, oldest first."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from nova_nested.common.exceptions import MarkerNotFound


@dataclasses.dataclass(frozen=True)
class Page:
    """Which part of a list is wanted."""

    limit: int
    marker: str | None = None


def select(
    connection: sa.Connection,
    table: sa.Table,
    equal: Mapping[str, object],
    page: Page | None,
    visible: sa.ColumnElement[bool] | None = None,
) -> sa.Select[Any]:
    """The rows that match each value of `equal` that is not None."""
    wanted = {name: value for name, value in equal.items() if value is not None}
    query = sa.select(table).filter_by(**wanted).order_by(table.c.created_at, table.c.id)
    visible = sa.true() if visible is None else visible
    query = query.where(visible)
    if page is None:
        return query
    if page.marker is not None:
        # The marker may have stopped matching a filter since its page, but not its project.
        scope = {"project_id": wanted["project_id"]} if "project_id" in wanted else {}
        created_at = connection.scalar(
            sa.select(table.c.created_at).filter_by(id=page.marker, **scope).where(visible)
        )
        if created_at is None:
            raise MarkerNotFound
        query = query.where(
            (table.c.created_at > created_at)
            | ((table.c.created_at == created_at) & (table.c.id > page.marker))
        )
    return query.limit(page.limit)
