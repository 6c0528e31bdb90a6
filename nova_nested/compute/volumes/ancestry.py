"""What a volume was made from. Cinder copies none of a volume's properties to a clone of it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from oslo_utils import uuidutils

from nova_nested.cloud import cinder, glance, rest
from nova_nested.common.exceptions import Unusable
from nova_nested.sandbox.volumes import MOUNT_PROPERTY

_MOST_GENERATIONS = 16
# The property in which Cinder notes what it has restored.
_BACKUP = "src_backup_id"


@dataclasses.dataclass
class Ancestry:
    """A volume and its sources, nearest first, as far as Cinder still has them."""

    # Of the volumes and of the snapshots between them.
    properties: list[Mapping[str, str]] = dataclasses.field(default_factory=list)
    image_metadata: list[Mapping[str, str]] = dataclasses.field(default_factory=list)
    # False if a source is deleted, is another project's, or is too far back.
    is_complete: bool = True

    def mount_property(self) -> str | None:
        """The nearest, or None if no source had one. Raise Unusable if that cannot be known."""
        for each in self.properties:
            if MOUNT_PROPERTY in each:
                return each[MOUNT_PROPERTY]
        if self.is_complete:
            return None
        raise Unusable(
            "The volume is a copy whose source is gone, so its mount point is unknown. Run "
            f"'openstack volume set --property {MOUNT_PROPERTY}=PATH VOLUME', and try again."
        )

    def images(self, cloud: rest.Cloud) -> list[Mapping[str, Any]]:
        """The properties of its images, both as Cinder copied them and as Glance has them now."""
        image_ids = {each["image_id"] for each in self.image_metadata if "image_id" in each}
        return [*self.image_metadata, *(glance.find(cloud, each) for each in image_ids)]


def of_volume(cloud: rest.Cloud, volume: cinder.Volume) -> Ancestry:
    found, project_id = Ancestry(), volume.project_id
    for _ in range(_MOST_GENERATIONS):
        found.properties.append(volume.metadata)
        found.image_metadata.append(volume.volume_image_metadata)
        # A backup brings the properties that its volume had, so a lost one hides nothing.
        is_copy = bool(volume.snapshot_id or volume.source_volid)
        try:
            link = _link_to_source(cloud, volume)
            source = cinder.volume(cloud, link.volume_id) if link else None
        except rest.NotFound as error:
            if not cinder.is_own_word(error):
                raise
            link = source = None
        if link is None or source is None or source.project_id != project_id:
            found.is_complete = not is_copy
            return found
        found.properties.append(link.metadata)
        volume = source
    found.is_complete = False
    return found


def of_snapshot(cloud: rest.Cloud, snapshot_id: str) -> Ancestry:
    """The ancestry of a volume that Nova is about to make. A snapshot cannot outlive its volume."""
    snapshot = cinder.snapshot(cloud, snapshot_id)
    found = of_volume(cloud, cinder.volume(cloud, snapshot.volume_id))
    found.properties.insert(0, snapshot.metadata)
    return found


def _link_to_source(cloud: rest.Cloud, volume: cinder.Volume) -> cinder.Copy | None:
    if volume.snapshot_id:
        return cinder.snapshot(cloud, volume.snapshot_id)
    if volume.source_volid:
        return cinder.Copy(volume.source_volid)
    # The volume's owner can write anything there.
    if uuidutils.is_uuid_like(backup_id := volume.metadata.get(_BACKUP, "")):
        source_id = cinder.backup(cloud, backup_id).volume_id
        return cinder.Copy(source_id) if source_id != volume.id else None
    return None
