"""What to do next for one backup. No I/O."""

import dataclasses
import datetime
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from nova_nested.cloud import cinder, glance, servers
from nova_nested.db import records
from nova_nested.db.backups import Backup, Part
from nova_nested.protocol.messages import Capability

AT_ONCE_ON_A_HOST = 2
# A worker shows every few seconds that it is at work.
SILENCE = datetime.timedelta(minutes=2)
# For a backup that a user has asked for. One of a schedule waits for as long as it takes.
PATIENCE = datetime.timedelta(minutes=15)
LONGEST_STORING = datetime.timedelta(hours=12)
_STEADY = ("ACTIVE", "SHUTOFF", "PAUSED", "SUSPENDED", "VERIFY_RESIZE")
_DELETABLE = ("available", "error")


@dataclasses.dataclass(frozen=True)
class Stored:
    """What Cinder and Glance have under a backup's names."""

    snapshots: Sequence[cinder.Snapshot] = ()
    volumes: Sequence[cinder.Volume] = ()
    # By slot. Read after the volumes, so that the image of one whose upload is over is whole.
    images: Mapping[int, Sequence[glance.Image]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Storing:
    """The next steps from the snapshots of a backup's volumes to their images."""

    parts: tuple[Part, ...]
    # The snapshots to make a volume of, since Cinder uploads only volumes.
    to_copy: tuple[str, ...] = ()
    # By slot, the volumes to upload.
    to_upload: Mapping[int, str] = dataclasses.field(default_factory=dict)
    failure: str | None = None

    @property
    def is_complete(self) -> bool:
        return bool(self.parts) and all(each.stored_bytes is not None for each in self.parts)


@dataclasses.dataclass(frozen=True)
class Removal:
    """What to delete now, of all that a backup has made."""

    volume_ids: tuple[str, ...] = ()
    snapshot_ids: tuple[str, ...] = ()
    image_ids: tuple[str, ...] = ()
    # Nothing is left after these.
    is_last: bool = False


def obstacle(server: servers.Server, host: records.Host | None) -> str | None:
    """Why the server cannot be backed up now, with the remedy."""
    if server.status not in _STEADY or server.task:
        state = f"busy ({server.task})" if server.task else server.status
        return f"The server is {state}. It can be backed up once it is active, stopped or paused."
    if host is None:
        return "The server is not on a delegated host. Use 'openstack server backup create'."
    if not host.connected or not host.worker_id:
        return "The server's host is not connected. It can be backed up once the host is back."
    if not host.has(Capability.BACKUPS):
        return "The agent of the server's host is too old for backups. Its owner has to upgrade it."
    return None


def has_turn(backup: Backup, host_id: str | None, running: Sequence[Backup]) -> bool:
    on_host = sum(each.host_id == host_id for each in running)
    return on_host < AT_ONCE_ON_A_HOST and all(e.server_id != backup.server_id for e in running)


def is_with_worker(backup: Backup, now: datetime.datetime) -> bool:
    """Whether a worker may still make things for it."""
    return backup.worker_id is not None and now - backup.updated_at < SILENCE


def storing(backup: Backup, stored: Stored, now: datetime.datetime) -> Storing:
    parts, to_copy, to_upload = [], [], {}
    for part in backup.parts:
        images = stored.images.get(part.slot, ())
        whole = [e for e in images if e.status == "active" and part.image_id in (None, e.id)]
        if part.stored_bytes is None and whole:
            part = replace(part, image_id=whole[0].id, stored_bytes=whole[0].size or 0)
        parts.append(part)
        if part.stored_bytes is not None:
            continue
        snapshot = next((e for e in stored.snapshots if e.volume_id == part.volume_id), None)
        copies = [e for e in stored.volumes if snapshot and e.snapshot_id == snapshot.id]
        statuses = {each.status for each in copies}
        if snapshot is None or snapshot.status != "available":
            return _failed(
                backup,
                f"The snapshot of volume {part.volume_id} has been deleted. Take another backup.",
            )
        if not copies:
            to_copy.append(snapshot.id)
        elif statuses & {"creating", "downloading", "uploading"}:
            continue
        elif statuses != {"available"} or images or part.image_id:
            return _failed(
                backup,
                f"Cinder could not copy volume {part.volume_id} to Glance. Check the project's "
                "quota of images, and see 'openstack volume message list'.",
            )
        else:
            to_upload[part.slot] = copies[0].id
    plan = Storing(tuple(parts), tuple(to_copy), to_upload)
    if not plan.is_complete and now - backup.updated_at > LONGEST_STORING:
        return _failed(backup, "Cinder did not finish the copy of a volume. Tell the operator.")
    return plan


def removal(backup: Backup, stored: Stored, keeps_images: bool) -> Removal:
    """A volume goes before its snapshot, and the images last, since an upload may be running."""
    own = {each.volume_id for each in backup.parts}
    if stored.volumes:
        return Removal(volume_ids=tuple(e.id for e in stored.volumes if e.status in _DELETABLE))
    if snapshots := [each for each in stored.snapshots if each.volume_id in own]:
        return Removal(snapshot_ids=tuple(e.id for e in snapshots if e.status in _DELETABLE))
    if keeps_images:
        return Removal(is_last=True)
    # By name only where no ID was noted. A user may rename an image, or give its name to another.
    image_ids = [each.image_id for each in backup.parts if each.image_id]
    for part in (each for each in backup.parts if not each.image_id):
        image_ids += [each.id for each in stored.images.get(part.slot, ())]
    return Removal(image_ids=tuple(image_ids), is_last=True)


def _failed(backup: Backup, failure: str) -> Storing:
    return Storing(backup.parts, failure=failure)
