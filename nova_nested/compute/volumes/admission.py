"""Whether a host may have a volume, and where a container finds it."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from oslo_config import cfg
from oslo_log import log

from nova_nested.cloud import cinder, rest
from nova_nested.common.exceptions import Unusable
from nova_nested.compute.volumes import ancestry, block_devices
from nova_nested.sandbox import volumes

LOG = log.getLogger(__name__)


class VolumeAdmission:
    """Reads what the sandbox needs to judge a volume. Each method raises Unusable to refuse it."""

    def __init__(self, conf: cfg.ConfigOpts, cloud: rest.Cloud) -> None:
        self._conf, self._cloud = conf, cloud

    def read(self, volume_id: str) -> cinder.Volume:
        with _reading(f"volume {volume_id}"):
            return cinder.volume(self._cloud, volume_id)

    def judge(self, volume_id: str, runtime: str) -> cinder.Volume:
        """Check what has to hold whenever the volume is exported."""
        found = self.read(volume_id)
        volumes.check_type(found.volume_type, self._conf.volume.barred_types)
        volumes.check_kind(found.encrypted, found.multiattach)
        if runtime == "container":
            volumes.mount_point(found.id, found.metadata)
        return found

    def check(self, mapping: Any, runtime: str, is_new_to_zone: bool) -> None:
        """Check a mapping, whose volume Nova may have yet to make.

        A server keeps a volume whose image is barred later, as it keeps a disk of that image.
        """
        if mapping.volume_id:
            found = self.judge(mapping.volume_id, runtime)
        else:
            volumes.check_type(mapping.volume_type, self._conf.volume.barred_types)
        if block_devices.is_connected(mapping) and not is_new_to_zone:
            return
        with _reading("the volume's sources"):
            if mapping.volume_id:
                sources = ancestry.of_volume(self._cloud, found)
            elif mapping.snapshot_id:
                sources = ancestry.of_snapshot(self._cloud, mapping.snapshot_id)
            else:
                sources = ancestry.Ancestry()
            # Unlike Cinder's record, Nova's is not the owner's to change.
            if "image_id" in mapping and mapping.image_id:
                sources.image_metadata.append({"image_id": mapping.image_id})
            self.check_images(sources.images(self._cloud))
        if runtime == "container" and _needs_place(mapping):
            sources.mount_property()

    def check_images(self, images: Sequence[Mapping[str, Any]]) -> None:
        volumes.check_images(images, self._conf.compute.barred_image_properties)

    def inherit_places(self, new: Sequence[Any], mappings: Sequence[Any]) -> None:
        """Give each of a container's new volumes the mount point of its source, as its own.

        A copy that is attached beside its source keeps the default, and so hides nothing.
        """
        found = {m.volume_id: self.read(m.volume_id) for m in mappings if _is_data_volume(m)}
        taken = {volumes.mount_point(each.id, each.metadata) for each in found.values()}
        for volume in (found[each.volume_id] for each in new if _is_data_volume(each)):
            if volumes.MOUNT_PROPERTY in volume.metadata:
                continue
            with _reading(f"the sources of volume {volume.id}"):
                named = ancestry.of_volume(self._cloud, volume).mount_property() or ""
                place = volumes.mount_point(volume.id, {volumes.MOUNT_PROPERTY: named})
                if place not in taken:
                    cinder.set_property(self._cloud, volume.id, volumes.MOUNT_PROPERTY, place)
                    taken.add(place)


def _needs_place(mapping: Any) -> bool:
    return not mapping.is_root and not block_devices.is_connected(mapping)


def _is_data_volume(mapping: Any) -> bool:
    return bool(mapping.is_volume and mapping.volume_id and not mapping.is_root)


@contextlib.contextmanager
def _reading(subject: str) -> Iterator[None]:
    try:
        yield
    except rest.CloudError as error:
        LOG.error("Cannot read %s: %s", subject, error)
        raise Unusable(f"The cloud could not read {subject}. Try again.") from None
