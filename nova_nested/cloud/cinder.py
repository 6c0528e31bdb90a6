"""Calls to Cinder."""

import msgspec

from nova_nested.cloud import rest


class Volume(msgspec.Struct, frozen=True):
    """What we read of a volume."""

    id: str
    project_id: str = msgspec.field(name="os-vol-tenant-attr:tenant_id")
    status: str
    volume_type: str | None = None
    encrypted: bool = False
    multiattach: bool = False
    metadata: dict[str, str] = {}
    # Of the image that it was made of. Its owner can change these.
    volume_image_metadata: dict[str, str] = {}
    # What it was made from, which may have been deleted since.
    snapshot_id: str | None = None
    source_volid: str | None = None


class Copy(msgspec.Struct, frozen=True):
    """A snapshot or a backup."""

    volume_id: str
    metadata: dict[str, str] = {}


class Attachment(msgspec.Struct, frozen=True):
    """An attachment of a volume to a server. It may be only reserved."""

    id: str
    volume_id: str
    status: str


class _One(msgspec.Struct):
    volume: Volume


class _Snapshot(msgspec.Struct):
    snapshot: Copy


class _Backup(msgspec.Struct):
    backup: Copy


class _Attachments(msgspec.Struct):
    attachments: list[Attachment]


def volume(cloud: rest.Cloud, volume_id: str) -> Volume:
    return cloud.cinder.get(f"/volumes/{volume_id}", _One).volume


def snapshot(cloud: rest.Cloud, snapshot_id: str) -> Copy:
    return cloud.cinder.get(f"/snapshots/{snapshot_id}", _Snapshot).snapshot


def backup(cloud: rest.Cloud, backup_id: str) -> Copy:
    return cloud.cinder.get(f"/backups/{backup_id}", _Backup).backup


def set_property(cloud: rest.Cloud, volume_id: str, name: str, value: str) -> None:
    cloud.cinder.send("POST", f"/volumes/{volume_id}/metadata", {"metadata": {name: value}})


def attachments(cloud: rest.Cloud, server_id: str) -> list[Attachment]:
    query = {"all_tenants": "1", "instance_id": server_id}
    return cloud.cinder.get("/attachments", _Attachments, **query).attachments


def is_detached(cloud: rest.Cloud, attachment_id: str) -> bool:
    try:
        cloud.cinder.get(f"/attachments/{attachment_id}", dict)
    except rest.NotFound as error:
        return is_own_word(error)
    return False


def is_own_word(error: rest.NotFound) -> bool:
    """Whether a 404 is Cinder's, which one from a proxy or a wrong endpoint is not."""
    return error.response is not None and b'"itemNotFound"' in error.response.content
