"""Which images may leave the cloud for a host, whose owner can keep whatever arrives."""

from collections.abc import Iterable, Mapping
from typing import Any


def refusal(
    image: Mapping[str, Any], barred: Iterable[str], server_project: str, caller_project: str
) -> str | None:
    """Glance judges the caller, so what is left is a caller who acts for another project."""
    properties = {f"{name}={value}".lower() for name, value in image["properties"].items()}
    if properties.intersection(each.lower() for each in barred):
        return "the operator has barred it from delegated hosts. Use another image"
    is_open_to_project = image.get("is_public") or image.get("owner") == server_project
    if caller_project != server_project and not is_open_to_project:
        return (
            "it is neither public nor the server's project's own. "
            "Have a member of that project make the request"
        )
    return None
