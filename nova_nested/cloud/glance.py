"""Calls to Glance."""

import contextlib
import uuid
from collections.abc import Mapping
from typing import IO, Any

import msgspec

from nova_nested.cloud import rest


class Image(msgspec.Struct, frozen=True):
    """An image, as it is listed."""

    id: str
    status: str
    name: str | None = None
    owner: str | None = None
    size: int | None = None


class _Images(msgspec.Struct):
    images: list[Image]


def is_shared_with(cloud: rest.Cloud, image_id: str, project_id: str) -> bool:
    """Whether the project may download another's image. It need not have accepted it."""
    path = f"/v2/images/{image_id}"
    visibility = cloud.glance.get(path, dict[str, Any])["visibility"]
    if visibility != "shared":
        return bool(visibility == "community")
    members = cloud.glance.get(f"{path}/members", dict[str, Any])["members"]
    return any(each["member_id"] == project_id for each in members)


def find(cloud: rest.Cloud, image_id: str) -> dict[str, Any]:
    """An image's fields and properties, or nothing for one that is gone."""
    try:
        return cloud.glance.get(f"/v2/images/{uuid.UUID(image_id)}", dict[str, Any])
    except (ValueError, rest.NotFound):
        return {}


def is_own_or_public(cloud: rest.Cloud, image_id: str, project_id: str) -> bool:
    """Whether the image is the project's own or public. False if it is gone."""
    image = find(cloud, image_id)
    return bool(image and (image["visibility"] == "public" or image["owner"] == project_id))


def named(cloud: rest.Cloud, project_id: str, name: str) -> list[Image]:
    """The project's own images of this name."""
    found = cloud.glance.get("/v2/images", _Images, name=name, owner=project_id).images
    return [each for each in found if (each.owner, each.name) == (project_id, name)]


def upload(
    owner: rest.Trustor, fields: Mapping[str, object], file: IO[bytes], seconds: float
) -> Image:
    """Make a private image of a file. `seconds` is how long Glance may stay silent over it."""
    asked = {**fields, "container_format": "bare", "visibility": "private"}
    path = f"/v2/images/{owner.glance.send('POST', '/v2/images', asked)['id']}"
    headers = {"Content-Type": "application/octet-stream"}
    owner.glance.send("PUT", f"{path}/file", data=file, headers=headers, timeout=seconds)
    return owner.glance.get(path, Image)


def delete(cloud: rest.Cloud, image_id: str) -> None:
    with contextlib.suppress(rest.NotFound):
        cloud.glance.send("DELETE", f"/v2/images/{image_id}")
