"""Connections and transactions."""

import contextlib
import types
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa
from oslo_config import cfg
from oslo_db import options
from oslo_db.sqlalchemy import enginefacade

from nova_nested.common.exceptions import ConfigError
from nova_nested.db import records

R = TypeVar("R", bound=records.Record)


class Database:
    """Our database, which hands out transactions."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        conf.register_opts(options.database_opts, "database")
        if not conf.database.connection:
            raise ConfigError("Set [database] connection in nova-nested.conf.")
        self._facade = enginefacade.transaction_context()
        self._facade.configure(sqlite_fk=True, **conf.database)
        self._facade.append_on_engine_create(_share_sqlite)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        with self._facade.writer.connection.using(types.SimpleNamespace()) as connection:
            yield connection


def _share_sqlite(engine: sa.Engine) -> None:
    """Let several processes use one SQLite file.

    A transaction that starts as a reader fails at once when it cannot become the writer.
    One that starts as the writer waits its turn.
    """
    if engine.dialect.name != "sqlite":
        return

    @sa.event.listens_for(engine, "before_cursor_execute", retval=True)
    def begin_as_writer(
        connection: Any, cursor: Any, statement: str, parameters: Any, context: Any, many: bool
    ) -> tuple[str, Any]:
        return ("BEGIN IMMEDIATE" if statement == "BEGIN" else statement), parameters


def read(connection: sa.Connection, query: sa.Select[Any], kind: type[R]) -> list[R]:
    rows = connection.execute(query)
    columns = [str(name) for name in rows.keys()]  # noqa: SIM118
    return [msgspec.convert(dict(zip(columns, row, strict=True)), kind) for row in rows]
