"""Lets the stock services share SQLite files: `sqlite:///...?plugin=nested_lab_sqlite`."""

from typing import Any

import sqlalchemy as sa

from nova_nested.db import engine as engines


class SharedSqlitePlugin(sa.engine.CreateEnginePlugin):
    def update_url(self, url: sa.URL) -> sa.URL:
        return url

    def engine_created(self, engine: sa.Engine) -> None:
        engines.share_sqlite(engine)

        @sa.event.listens_for(engine, "connect")
        def skip_flushing(connection: Any, record: object) -> None:
            """No lab outlives a crash of the machine."""
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = OFF")
