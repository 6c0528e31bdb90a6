"""Connections and transactions."""

import contextlib
import types
from collections.abc import Callable, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

import msgspec
import sqlalchemy as sa
from oslo_config import cfg
from oslo_db import api as db_api
from oslo_db import options
from oslo_db.sqlalchemy import enginefacade

from nova_nested.common.exceptions import ConfigError
from nova_nested.db import records

R = TypeVar("R", bound=records.Record)
P = ParamSpec("P")
T = TypeVar("T")

_RETRY = db_api.wrap_db_retry(
    retry_on_deadlock=True, max_retries=10, retry_interval=0.02, max_retry_interval=1, jitter=True
)


def retry_on_deadlock(work: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function whose one writing transaction the database may roll back.

    Galera locks rows on one node only. When two nodes write a row, it reports a deadlock to one.
    """
    retried: Callable[P, T] = _RETRY(work)
    return retried


def wait_at_start(conf: cfg.ConfigOpts) -> None:
    """Keep trying to connect. A service that has lost its lease restarts during the outage."""
    conf.register_opts(options.database_opts, "database")
    conf.set_default("max_retries", -1, "database")


class Database:
    """Our database, which hands out transactions."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        conf.register_opts(options.database_opts, "database")
        if not conf.database.connection:
            raise ConfigError("Set [database] connection in nova-nested.conf.")
        self._facade = enginefacade.transaction_context()
        self._facade.configure(sqlite_fk=True, **conf.database)
        self._facade.append_on_engine_create(_share_sqlite)
        self._facade.append_on_engine_create(_wait_for_galera)
        self._facade.append_on_engine_create(_lock_no_gaps)

    @retry_on_deadlock
    def run(
        self,
        work: Callable[Concatenate[sa.Connection, P], T],
        /,
        *arguments: P.args,
        **keywords: P.kwargs,
    ) -> T:
        """Call `work` in a transaction, and again after a deadlock."""
        with self.transaction() as connection:
            return work(connection, *arguments, **keywords)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """A transaction in which each read sees what has been committed by then.

        To write, use `run`, or use this within `retry_on_deadlock`.
        """
        with self._facade.writer.connection.using(types.SimpleNamespace()) as connection:
            yield connection

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[sa.Connection]:
        """A transaction whose reads agree with each other."""
        with self.transaction() as connection:
            if connection.dialect.name != "sqlite":
                connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield connection


def _wait_for_galera(engine: sa.Engine) -> None:
    """Have a node of Galera apply what the others have committed before it answers."""
    if engine.dialect.name == "sqlite":
        return

    @sa.event.listens_for(engine, "connect")
    def read_causally(connection: Any, record: Any) -> None:
        with connection.cursor() as cursor:
            cursor.execute("SHOW VARIABLES LIKE 'wsrep_on'")
            if any(value == "ON" for _, value in cursor.fetchall()):
                cursor.execute("SET SESSION wsrep_sync_wait = @@wsrep_sync_wait | 7")


def _lock_no_gaps(engine: sa.Engine) -> None:
    """Keep InnoDB from locking the gap where an update or a delete finds no row.

    Two transactions that each then insert a row of their own into that gap deadlock.
    """
    if engine.dialect.name == "sqlite":
        return

    @sa.event.listens_for(engine, "connect")
    def read_committed(connection: Any, record: Any) -> None:
        engine.dialect.set_isolation_level(connection, "READ COMMITTED")

    # oslo.db has connected once already.
    engine.dispose()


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
