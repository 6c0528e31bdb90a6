"""Turning the names of other services' resources into the IDs that the API takes."""

from collections.abc import Mapping
from typing import Any

NAMES = ("flavor", "image", "network", "security_groups")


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
