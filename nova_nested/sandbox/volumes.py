"""Which volumes a host may get, and the little that it is told of each. No I/O."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any

from nova_nested.common.exceptions import Unusable
from nova_nested.protocol import messages
from nova_nested.sandbox import image_access

MOUNT_PROPERTY = "nested:mount"
_RESERVED = tuple(map(PurePosixPath, ("/proc", "/sys", "/dev", "/config-drive", "/rescued")))


def check_type(volume_type: str | None, barred: Collection[str]) -> None:
    if volume_type in barred:
        raise Unusable("The operator bars this volume type from delegated hosts. Use another.")


def check_kind(is_encrypted: bool, is_multiattach: bool) -> None:
    if is_encrypted or is_multiattach:
        kind = "encrypted" if is_encrypted else "multi-attach"
        raise Unusable(f"Delegated hosts do not take {kind} volumes. Use another volume type.")


def check_images(images: Iterable[Mapping[str, Any]], barred: Collection[str]) -> None:
    """Refuse barred images. `images` has the properties of each that a volume comes from."""
    if any(image_access.is_barred(each, barred) for each in images):
        raise Unusable(
            "The volume is made of an image that the operator has barred from delegated hosts. "
            "Use another image or volume."
        )


def mount_point(volume_id: str, properties: Mapping[str, str]) -> str:
    named = properties.get(MOUNT_PROPERTY, "").strip() or f"/mnt/volumes/{volume_id}"
    place = PurePosixPath(re.sub("^/+", "/", named))
    is_plain = place.is_absolute() and place.name and ".." not in place.parts
    if not is_plain or not named.isprintable() or any(map(place.is_relative_to, _RESERVED)):
        raise Unusable(
            f"The property {MOUNT_PROPERTY} of volume {volume_id} must be a folder's absolute "
            "path, outside /proc, /sys, /dev, /config-drive and /rescued. Change it."
        )
    return str(place)


def archive_of(image_metadata: Mapping[str, str]) -> messages.Archive | None:
    """The archive that a volume's image metadata names. A user can write anything there."""
    size, md5 = image_metadata.get("size", ""), image_metadata.get("checksum", "")
    is_sound = re.fullmatch(r"[0-9]{1,15}", size) and re.fullmatch(r"[0-9a-f]{32}", md5)
    return messages.Archive(int(size), md5) if is_sound else None


def origin(is_of_zone_owner: bool, is_of_foreign_image: bool) -> messages.Origin:
    if not is_of_zone_owner:
        return messages.Origin.FOREIGN
    return messages.Origin.FOREIGN_IMAGE if is_of_foreign_image else messages.Origin.OWN
