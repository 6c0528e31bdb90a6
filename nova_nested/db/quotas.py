"""Projects' quotas: the configuration's, with what an administrator has set for each."""

import contextlib
from collections.abc import Iterator, Mapping

import sqlalchemy as sa
from oslo_config import cfg
from oslo_db import exception as db_errors

from nova_nested.db import engine, records
from nova_nested.db.tables import quotas


def get(connection: sa.Connection, conf: cfg.ConfigOpts, project_id: str) -> records.Quota:
    defaults = {name: conf.quota[name] for name in records.Quota.__struct_fields__}
    return records.Quota(**defaults | (_overrides(connection, project_id) or {}))


@contextlib.contextmanager
def held(
    database: engine.Database, conf: cfg.ConfigOpts, project_id: str
) -> Iterator[tuple[sa.Connection, records.Quota]]:
    """A transaction in which nobody else can take from the project's quota."""
    with contextlib.suppress(db_errors.DBDuplicateEntry), database.transaction() as connection:
        if _overrides(connection, project_id) is None:
            connection.execute(quotas.insert().values(project_id=project_id, overrides={}))
    with database.transaction() as connection:
        # First, so that every read below sees what the last holder wrote.
        connection.execute(sa.select(quotas).filter_by(project_id=project_id).with_for_update())
        yield connection, get(connection, conf, project_id)


def change(connection: sa.Connection, project_id: str, values: Mapping[str, int | None]) -> None:
    """Change a project's limits, within `held`. None goes back to the configuration's value."""
    merged = {**(_overrides(connection, project_id) or {}), **values}
    kept = {name: value for name, value in merged.items() if value is not None}
    connection.execute(quotas.update().filter_by(project_id=project_id).values(overrides=kept))


def _overrides(connection: sa.Connection, project_id: str) -> dict[str, int] | None:
    query = sa.select(quotas.c.overrides).filter_by(project_id=project_id)
    found: dict[str, int] | None = connection.scalar(query)
    return found
