"""Which images may leave the cloud for a host, whose owner can keep whatever arrives."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

# In a server's system metadata, which only Nova can write.
_DELIVERED = "nested_delivered_images"


def refusal(
    image: Mapping[str, Any],
    barred: Iterable[str],
    server_project: str,
    caller_project: str,
    is_known_to_project: Callable[[], bool],
) -> str | None:
    """Glance judges the caller, so what is left is a caller who acts for another project.

    `is_known_to_project` says whether the project could get the image, or its zone has had it.
    """
    if is_barred(image["properties"], barred):
        return "the operator has barred it from delegated hosts. Use another image"
    is_open_to_project = image.get("is_public") or image.get("owner") == server_project
    if caller_project != server_project and not is_open_to_project and not is_known_to_project():
        return (
            "it is neither public, nor the server's project's own, nor shared with it. "
            "Have a member of that project make the request"
        )
    return None


def is_barred(properties: Mapping[str, Any], barred: Iterable[str]) -> bool:
    present = {f"{name}={value}".lower() for name, value in properties.items()}
    return not present.isdisjoint(each.lower() for each in barred)


def note_delivery(instance: Any, zone_id: str, image_ids: Iterable[str]) -> None:
    """Note delivered images, so that a drain or an evacuation may send them within the zone."""
    instance.system_metadata[_DELIVERED] = " ".join((zone_id, *image_ids))


def delivered(instance: Any, zone_id: str) -> list[str]:
    """The server's images that hosts of this zone have had."""
    noted = instance.system_metadata.get(_DELIVERED, "").split()
    return noted[1:] if noted[:1] == [zone_id] else []
