"""Questions to Cinder."""

import msgspec

from nova_nested.cloud import rest


class Volume(msgspec.Struct, frozen=True):
    """What we read of a volume."""

    id: str
    project_id: str = msgspec.field(name="os-vol-tenant-attr:tenant_id")
    volume_type: str | None = None
    encrypted: bool = False
    multiattach: bool = False
    metadata: dict[str, str] = {}
    # Of the image that it was made of. Its owner can change these.
    volume_image_metadata: dict[str, str] = {}


class _One(msgspec.Struct):
    volume: Volume


class _Attachment(msgspec.Struct):
    id: str
    status: str


class _Attachments(msgspec.Struct):
    attachments: list[_Attachment]


def volume(cloud: rest.Cloud, volume_id: str) -> Volume:
    return cloud.cinder.get(f"/volumes/{volume_id}", _One).volume


def attachments(cloud: rest.Cloud, volume_id: str, server_id: str) -> dict[str, str]:
    """The status of each, by ID. Some may be only reserved."""
    query = {"all_tenants": "1", "volume_id": volume_id, "instance_id": server_id}
    found = cloud.cinder.get("/attachments", _Attachments, **query)
    return {each.id: each.status for each in found.attachments}


def is_detached(cloud: rest.Cloud, attachment_id: str) -> bool:
    """Only by Cinder's own word, which a 404 from a proxy or a wrong endpoint is not."""
    try:
        cloud.cinder.get(f"/attachments/{attachment_id}", dict)
    except rest.NotFound as error:
        return error.response is not None and b'"itemNotFound"' in error.response.content
    return False
