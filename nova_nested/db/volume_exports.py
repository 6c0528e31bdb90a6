"""Which worker's machine holds each volume's export, and how storage knows that export.

Every change names the row as it was read, so one by a worker that has lost the export does nothing.
"""

from collections.abc import Sequence

import msgspec
import sqlalchemy as sa

from nova_nested.db import engine, records
from nova_nested.db.tables import volume_exports as exports


def find(connection: sa.Connection, /, **equal: str) -> list[records.VolumeExport]:
    return engine.read(connection, sa.select(exports).filter_by(**equal), records.VolumeExport)


def add(connection: sa.Connection, export: records.VolumeExport) -> None:
    """Add an export, unless its host has one of that volume."""
    if not find(connection, volume_id=export.volume_id, host_id=export.host_id):
        connection.execute(exports.insert().values(msgspec.structs.asdict(export)))


def update(connection: sa.Connection, /, export: records.VolumeExport, **values: object) -> bool:
    """Change an export. Return False if it has changed since it was read."""
    return bool(
        connection.execute(exports.update().where(*_as_read(export)).values(values)).rowcount
    )


def remove(connection: sa.Connection, export: records.VolumeExport) -> bool:
    """Remove an export. Return False if it has changed since it was read."""
    return bool(connection.execute(exports.delete().where(*_as_read(export))).rowcount)


def note_started(
    connection: sa.Connection,
    export: records.VolumeExport,
    clients: Sequence[records.StorageClient],
) -> bool:
    """Note how storage knows a new NBD server. Return False if the export has been fenced."""
    change = exports.update().filter_by(volume_id=export.volume_id, secret=export.secret)
    return bool(connection.execute(change.values(clients=clients)).rowcount)


def note_stopped(connection: sa.Connection, /, **equal: str) -> int:
    """Note that these exports have no NBD server. Return how many had one."""
    change = exports.update().filter_by(**equal).where(exports.c.clients.is_not(None))
    return connection.execute(change.values(clients=None)).rowcount


def _as_read(export: records.VolumeExport) -> list[sa.ColumnElement[bool]]:
    names = ("volume_id", "host_id", "secret", "clients")
    return [exports.c[name] == getattr(export, name) for name in names]
