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
    """Copy a server's local disks while it runs, so that little is left to do in its pause."""

    backup_id: Uuid
    server_id: Uuid


class FreezeForBackup(Message, frozen=True):
    """Pause the server and finish the copies. Answered once its volumes have all its data.

    A server without volumes goes on as soon as the copies are finished.
    """

    backup_id: Uuid
    # Refused unless the server has just these.
    volume_ids: Annotated[tuple[Uuid, ...], Meta(max_length=DISK_SLOTS)]


class ThawAfterBackup(Message, frozen=True):
    """Let the server go on. Answered by Thawed, only if it has stood still until now."""

    backup_id: Uuid


class ExportBackup(Message, frozen=True):
    """Make an image of one of the copies. Answered by Exported.

    SendExport takes it, with the backup's ID in place of a server's.
    """

    backup_id: Uuid
    slot: DiskSlot


class KeepBackup(Message, frozen=True):
    """The copies are still wanted. A host drops those that nobody has asked for lately."""

    backup_id: Uuid


class EndBackup(Message, frozen=True):
    """Drop the copies, and let the server go on if it stands still."""

    backup_id: Uuid


class Thawed(Message, frozen=True):
    """The copies are of one instant."""

    paused_ms: Amount


BackupRequest = (
    BeginBackup | FreezeForBackup | ThawAfterBackup | ExportBackup | KeepBackup | EndBackup
)
