"""The messages of a backup, in the order in which they are sent. They need Capability.BACKUPS."""

from typing import Annotated

from msgspec import Meta

from nova_nested.protocol.messages import DISK_SLOTS, DiskSlot, Message
from nova_nested.protocol.values import Amount, Uuid

# How long a server stands still for the snapshots of its volumes.
THAW_SECONDS = 60
# How long it stands still at most, which is for copying what has changed on its local disks.
PAUSE_SECONDS = 300


class BeginBackup(Message, frozen=True):
    """Copy a server's local disks while the server runs, so that its later pause is short."""

    backup_id: Uuid
    server_id: Uuid


class FreezeForBackup(Message, frozen=True):
    """Pause the server and finish the copies.

    The agent answers once the server's volumes have all of its data. A server without volumes
    resumes as soon as the copies are finished.
    """

    backup_id: Uuid
    # The request fails unless the server has exactly these volumes.
    volume_ids: Annotated[tuple[Uuid, ...], Meta(max_length=DISK_SLOTS)]


class ThawAfterBackup(Message, frozen=True):
    """Resume the server. The answer is Thawed, only if the server has stayed paused until now."""

    backup_id: Uuid


class ExportBackup(Message, frozen=True):
    """Make an image of one of the backup's copies. The answer is Exported.

    SendExport sends that image, with the backup's ID as its `server_id`.
    """

    backup_id: Uuid
    slot: DiskSlot


class KeepBackup(Message, frozen=True):
    """Keep the backup's copies. A host deletes copies that no recent request has named."""

    backup_id: Uuid


class EndBackup(Message, frozen=True):
    """Delete the backup's copies, and resume the server if it is paused."""

    backup_id: Uuid


class Thawed(Message, frozen=True):
    """The server has resumed, and all of its copies are from one instant."""

    # The length of the pause, in milliseconds.
    paused_ms: Amount


BackupRequest = (
    BeginBackup | FreezeForBackup | ThawAfterBackup | ExportBackup | KeepBackup | EndBackup
)
