"""The features that a server needs of its host, and the hosts that lack them.

A host has a trait for each feature that it lacks. So the cloud's own hosts, and those whose agents
do not say, are never ruled out.
"""

import contextlib
import urllib.parse
from collections.abc import Collection, Iterable
from typing import Any

from keystoneauth1 import exceptions as keystone_errors
from nova.compute import task_states
from nova.image import glance
from nova.scheduler.client import report
from oslo_log import log

from nova_nested.common import image_formats, names
from nova_nested.protocol.features import IMAGE_FORMATS, VOLUMES, Feature
from nova_nested.scheduler import lookup
from nova_nested.server_settings import vm_properties

LOG = log.getLogger(__name__)

_MOST_IMAGES = 4096
# By the ID of an image, whose data never changes.
_FORMATS: dict[str, frozenset[Feature]] = {}


def of_request(context: Any, spec: Any, runtime: str, aggregates: Collection[str]) -> set[Feature]:
    """What the server needs. Its image is read only if a host in `aggregates` lacks a format."""
    server = lookup.existing_server(spec)
    is_new = server is None or server.vm_state == "building"
    mappings = lookup.block_devices(spec, server)
    needed = {VOLUMES[runtime]} if any(each.is_volume for each in mappings) else set()
    if runtime == "vm":
        is_honoured = is_new or vm_properties.HONOURED in server.system_metadata
        return needed | (_of_hardware(spec) if is_honoured else set())
    root_volume = next((each for each in mappings if each.is_volume and each.is_root), None)
    if root_volume:
        # The first host turns the image on the volume into files.
        image_id = root_volume.image_id if is_new and "image_id" in root_volume else None
    elif is_new:
        image_id = spec.image.id if "id" in spec.image else None
    else:
        # Only an evacuation needs the image again. Other moves bring a disk or a snapshot.
        image_id = server.image_ref if server.task_state == task_states.REBUILDING else None
    if image_id and hosts_lack(IMAGE_FORMATS, member_of=f"in:{','.join(aggregates)}"):
        needed |= of_container_image(context, image_id)
    return needed


def hosts_lack(features: Iterable[Feature], **which: str) -> bool:
    """Whether a host that `which` selects lacks one of the features. False if that is not known."""
    required = f"in:{','.join(sorted(names.LACK_TRAITS[each] for each in features))}"
    query = urllib.parse.urlencode({"required": required, **which})
    placement = report.report_client_singleton()
    try:
        answer = placement.get(f"/resource_providers?{query}", version="1.39")
    except keystone_errors.ClientException:
        return False
    return bool(answer and answer.json()["resource_providers"])


def of_container_image(context: Any, image_id: str) -> frozenset[Feature]:
    """What the image's format needs. Nothing if Glance does not say, and then the host judges."""
    if (known := _FORMATS.get(image_id)) is not None:
        return known
    head = _Head()
    try:
        with contextlib.suppress(_Enough):
            glance.API().download(context, image_id, head)
    except Exception as error:
        LOG.warning("Cannot learn the format of image %s: %s", image_id, error)
        return frozenset()
    if len(_FORMATS) >= _MOST_IMAGES:
        _FORMATS.clear()
    return _FORMATS.setdefault(image_id, image_formats.needs(bytes(head.data)))


def _of_hardware(spec: Any) -> set[Feature]:
    def value(name: str) -> Any:
        return vm_properties.value_of(name, spec.flavor, spec.image)

    needed = {Feature.TPM} if value("hw_tpm_version") else set()
    if value("os_secure_boot") == "required":
        return needed | {Feature.SECURE_BOOT}
    return needed | ({Feature.UEFI} if value("hw_firmware_type") == "uefi" else set())


class _Enough(BaseException):
    """Ends a download. Nova would log an Exception as a failure."""


class _Head:
    """A file that takes only the start of an image."""

    def __init__(self) -> None:
        self.data = bytearray()

    def write(self, chunk: bytes) -> None:
        self.data += chunk[: image_formats.HEAD_BYTES - len(self.data)]
        if len(self.data) == image_formats.HEAD_BYTES:
            raise _Enough
