"""Questions to Glance."""

import uuid
from typing import Any

from nova_nested.cloud import rest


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
