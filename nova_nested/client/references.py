"""Turning the names of other services' resources into the IDs that the API takes."""

import re
from collections.abc import Mapping
from typing import Any

from openstack import exceptions

NAMES = ("flavor", "image", "network", "security_groups")
# Keystone makes the first kind. An operator may give it the others.
_PROJECT_ID = r"[0-9a-f]{32}|[0-9a-f]{64}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def resolve(cloud: Any, fields: Mapping[str, Any]) -> dict[str, Any]:
    finders = {
        "flavor": cloud.compute.find_flavor,
        "image": cloud.image.find_image,
        "network": cloud.network.find_network,
    }
    resolved = {}
    for name, value in fields.items():
        if name in finders:
            resolved[f"{name}_id"] = finders[name](value, ignore_missing=False).id
        elif name == "security_groups":
            find = cloud.network.find_security_group
            resolved[name] = [find(each, ignore_missing=False).id for each in value]
        else:
            resolved[name] = value
    return resolved


def project_id(cloud: Any, name_or_id: str | None) -> str:
    """Resolve a project, or with None the caller's. An ID is taken as it is, without a lookup."""
    if name_or_id is None or re.fullmatch(_PROJECT_ID, name_or_id):
        return str(name_or_id or cloud.current_project_id)
    try:
        return str(cloud.identity.find_project(name_or_id, ignore_missing=False).id)
    except (exceptions.ForbiddenException, exceptions.NotFoundException):
        raise exceptions.SDKException(
            f"You can see no project named {name_or_id}. Give its ID, which one of its users finds "
            "with 'openstack token issue'."
        ) from None
