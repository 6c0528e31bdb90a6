"""The disk of a container that the first release made: its changes, over its image.

Such a container runs as it is, and gets a filesystem of its own when it moves.
"""

import os
from pathlib import Path

from nova_nested.agent import mounts
from nova_nested.agent.config import IDS_OF_FIRST_RELEASE
from nova_nested.agent.id_map import IdMap
from nova_nested.agent.server import Places


def image_of(places: Places) -> Path | None:
    """Only such a container keeps its image."""
    image = places.folder / "image.rootfs"
    return image if image.exists() else None


def mount(image: Path, first_id: int, stage: Path) -> None:
    """At `stage`/root, with the disk mounted at `stage`/disk."""
    upper = _layers(image, first_id, stage)
    ids = IdMap(first_id, IDS_OF_FIRST_RELEASE)
    mounts.bind_shifted(stage / "image" / "root", stage / "lower", ids)
    (stage / "disk" / "work").mkdir(exist_ok=True)
    mounts.overlay(stage / "root", [stage / "lower"], upper, stage / "disk" / "work")


def mount_to_read(image: Path, first_id: int, stage: Path) -> None:
    """As `mount`, with the guest's own IDs. That shows owners beyond its range too."""
    upper = _layers(image, first_id, stage)
    ids = IdMap(first_id, IDS_OF_FIRST_RELEASE)
    mounts.bind_shifted(upper, stage / "changes", ids, to_guest=True)
    mounts.overlay(stage / "root", [stage / "changes", stage / "image" / "root"])


def is_changed(stage: Path, name: str) -> bool:
    return (stage / "disk" / "upper" / name).is_file()


def _layers(image: Path, first_id: int, stage: Path) -> Path:
    mounts.loop(image, stage / "image", "ro")
    upper = stage / "disk" / "upper"
    if not upper.exists():
        upper.mkdir(0o755)
        os.chown(upper, first_id, first_id)
    return upper
