"""Lets the stock services share SQLite files: `sqlite:///...?plugin=nested_lab_sqlite`.

As in a database server, readers wait for nobody. A transaction begins at its first write or lock,
and then waits its turn. One that had begun as a reader would fail at once instead.
"""

from typing import Any

import sqlalchemy as sa


class SharedSqlitePlugin(sa.engine.CreateEnginePlugin):
    """Sets up each SQLite connection for sharing between processes."""

    def update_url(self, url: sa.URL) -> sa.URL:
        return url

    def engine_created(self, engine: sa.Engine) -> None:
        sa.event.listen(engine, "connect", _skip_flushing)
        sa.event.listen(engine, "before_cursor_execute", _begin_late, retval=True)


def _skip_flushing(connection: Any, record: object) -> None:
    """Skip flushes to disk, since no lab outlives a crash of the machine."""
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = OFF")


def _begin_late(
    connection: Any, cursor: Any, statement: str, parameters: Any, context: Any, many: bool
) -> tuple[str, Any]:
    if statement == "BEGIN":
        return "SELECT 1", parameters
    if statement.startswith("UPDATE ovn_hash_ring "):
        # Neutron's heartbeat, from a thread that writers wait for. The lab's never runs out.
        return "SELECT 1", ()
    query = getattr(getattr(context, "compiled", None), "statement", None)
    locks = getattr(query, "_for_update_arg", None) is not None
    only_reads = statement.lstrip()[:6].upper() in ("SELECT", "PRAGMA") and not locks
    if not only_reads and not cursor.connection.in_transaction:
        cursor.connection.execute("BEGIN IMMEDIATE")
    return statement, parameters
