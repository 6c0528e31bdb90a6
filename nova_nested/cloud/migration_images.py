"""Disks that wait in Glance, in a move to or from a host that has no streams."""

import contextlib
import datetime
from typing import IO, Any

from nova_nested.cloud import rest

_TAG = "nova-nested-move"
_LONGEST = datetime.timedelta(days=1)
_UPLOAD_SECONDS = 3600


def store(cloud: rest.Cloud, server_id: str, file: IO[bytes], disk_format: str) -> str:
    """As a private image of the service project. Return its ID."""
    fields = {"name": f"{_TAG}-{server_id}", "tags": [_TAG], "visibility": "private"}
    formats = {"disk_format": disk_format, "container_format": "bare"}
    image_id = str(cloud.glance.send("POST", "/v2/images", fields | formats)["id"])
    try:
        cloud.glance.send(
            "PUT",
            f"/v2/images/{image_id}/file",
            data=file,
            headers={"Content-Type": "application/octet-stream"},
            timeout=_UPLOAD_SECONDS,
            log=False,
        )
    except rest.CloudError:
        discard(cloud, image_id)
        raise
    return image_id


def fetch(cloud: rest.Cloud, image_id: str, file: IO[bytes]) -> None:
    cloud.glance.download(f"/v2/images/{image_id}/file", file)


def discard(cloud: rest.Cloud, image_id: str) -> None:
    """One that is missed here is swept up later."""
    with contextlib.suppress(rest.CloudError):
        cloud.glance.send("DELETE", f"/v2/images/{image_id}")


def discard_all_of(cloud: rest.Cloud, server_id: str) -> None:
    _discard_found(cloud, name=f"{_TAG}-{server_id}")


def sweep(cloud: rest.Cloud) -> None:
    before = datetime.datetime.now(datetime.UTC) - _LONGEST
    _discard_found(cloud, created_at=f"lt:{before:%Y-%m-%dT%H:%M:%SZ}")


def _discard_found(cloud: rest.Cloud, **query: str) -> None:
    ours = {"tag": _TAG, "owner": cloud.project_id}
    for image in cloud.glance.get("/v2/images", dict[str, Any], **ours, **query)["images"]:
        discard(cloud, image["id"])
