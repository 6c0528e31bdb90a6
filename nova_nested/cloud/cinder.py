"""Calls to Cinder."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

import msgspec

from nova_nested.cloud import rest


class Volume(msgspec.Struct, frozen=True):
    """What we read of a volume."""

    id: str
    project_id: str = msgspec.field(name="os-vol-tenant-attr:tenant_id")
    status: str
    name: str | None = None
    description: str | None = None
    size: int = 0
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


class Snapshot(msgspec.Struct, frozen=True):
    """A snapshot, as it is listed."""

    id: str
    volume_id: str
    status: str
    name: str | None = None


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


class _Volumes(msgspec.Struct):
    volumes: list[Volume]


class _Snapshots(msgspec.Struct):
    snapshots: list[Snapshot]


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


def drop_property(cloud: rest.Cloud, volume_id: str, name: str) -> None:
    cloud.cinder.send("DELETE", f"/volumes/{volume_id}/metadata/{name}")


def drop_image_property(cloud: rest.Cloud, volume_id: str, name: str) -> None:
    action = {"os-unset_image_metadata": {"key": name}}
    cloud.cinder.send("POST", f"/volumes/{volume_id}/action", action)


def volumes_named(cloud: rest.Cloud, project_id: str, name: str) -> list[Volume]:
    return [each for each in _volumes(cloud, project_id, name=name) if each.name == name]


def volumes_with(cloud: rest.Cloud, project_id: str, name: str, value: str) -> list[Volume]:
    """The project's volumes that have this property."""
    found = _volumes(cloud, project_id, metadata=json.dumps({name: value}))
    return [each for each in found if each.metadata.get(name) == value]


def snapshots_named(cloud: rest.Cloud, project_id: str, name: str) -> list[Snapshot]:
    query = {"all_tenants": "1", "project_id": project_id, "name": name}
    found = cloud.cinder.get("/snapshots", _Snapshots, **query).snapshots
    return [each for each in found if each.name == name]


def take_snapshot(owner: rest.Trustor, volume_id: str, name: str) -> str:
    """Start a snapshot of a volume that is in use, and return its ID."""
    asked = {"snapshot": {"volume_id": volume_id, "name": name, "force": True}}
    return str(owner.cinder.send("POST", "/snapshots", asked)["snapshot"]["id"])


def snapshot_status(owner: rest.Trustor, snapshot_id: str) -> str:
    return str(owner.cinder.get(f"/snapshots/{snapshot_id}", dict[str, Any])["snapshot"]["status"])


def create_volume(owner: rest.Trustor, fields: Mapping[str, object]) -> None:
    given = {name: value for name, value in fields.items() if value is not None}
    owner.cinder.send("POST", "/volumes", {"volume": given})


def upload(owner: rest.Trustor, volume_id: str, name: str) -> str:
    """Start to copy a volume to a private image, and return its ID. qcow2 leaves out the zeros."""
    action = "os-volume_upload_image"
    image = {"image_name": name, "disk_format": "qcow2", "visibility": "private"}
    answer = owner.cinder.send("POST", f"/volumes/{volume_id}/action", {action: image})
    return str(answer[action]["image_id"])


def delete_volume(cloud: rest.Cloud, volume_id: str) -> None:
    with contextlib.suppress(rest.NotFound):
        cloud.cinder.send("DELETE", f"/volumes/{volume_id}")


def delete_snapshot(cloud: rest.Cloud, snapshot_id: str) -> None:
    with contextlib.suppress(rest.NotFound):
        cloud.cinder.send("DELETE", f"/snapshots/{snapshot_id}")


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


def _volumes(cloud: rest.Cloud, project_id: str, **query: str) -> list[Volume]:
    """Check each against the query: Cinder drops a filter that it does not allow."""
    query |= {"all_tenants": "1", "project_id": project_id}
    found = cloud.cinder.get("/volumes/detail", _Volumes, **query).volumes
    return [each for each in found if each.project_id == project_id]
