"""Keeping Cinder's attachments true, although Nova's steps are cut short and repeated."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from nova import objects
from nova.virt import block_device

from nova_nested.cloud import cinder
from nova_nested.compute.exceptions import HostFailed
from nova_nested.compute.host import events
from nova_nested.compute.host.context import HostContext
from nova_nested.compute.nova_compat.steps import NovaSteps
from nova_nested.compute.volumes import block_devices
from nova_nested.compute.volumes.exceptions import SkipRollback, Undecided
from nova_nested.compute.volumes.host_volumes import HostVolumes

_GOES_ON = "It is not finished, and the cloud keeps trying."

# Nova logs this as an error at each detach, though by then the driver has been asked.
logging.getLogger(block_device.__name__).addFilter(
    lambda record: "Unable to call for a driver detach" not in str(record.msg)
)


class NovaAttachments:
    """The attachments of one host's servers, as Nova and Cinder have them."""

    def __init__(self, host: HostContext, volumes: HostVolumes, steps: NovaSteps) -> None:
        self.host, self.volumes, self.steps = host, volumes, steps

    def statuses(self, mapping: Any) -> dict[str, str]:
        """The status of each attachment between the mapping's volume and its server, by ID."""
        found = cinder.attachments(self.host.shared.cloud, mapping.instance_uuid)
        return {each.id: each.status for each in found if each.volume_id == mapping.volume_id}

    @contextlib.contextmanager
    def checked_afterwards(self, server: Any) -> Iterator[None]:
        """Around a step of an attach or a detach, which is then finished whatever is lost."""
        try:
            yield
        finally:
            self.volumes.check_soon(server.uuid)

    @contextlib.contextmanager
    def attaching(self, context: Any, server: Any, mapping: Any) -> Iterator[None]:
        """Around Nova's attach. A volume that the host may have stays `attaching`, and exported."""
        try:
            yield
        except SkipRollback as undecided:
            # On its way out, Nova has saved the mapping without its connection.
            if exported := self.volumes.attachment_of(mapping.volume_id):
                mapping["connection_info"] = exported.connection_info
                mapping.save()
            events.fail_step(context, server, "attach", f"{_GOES_ON} {undecided}")

    def detach(self, context: Any, mapping: Any, server: Any, is_final: bool, **more: Any) -> None:
        """Detach a volume. Nova would ask the driver only for a server on CONF.host."""
        is_here = server.host == self.host.name
        if is_here and is_final:
            try:
                self.finish_detach(context, mapping, server, **more)
            except Undecided as undecided:
                events.fail_step(context, server, "detach", f"{_GOES_ON} {undecided}")
            return
        if is_here:
            attached = block_device.convert_volume(mapping)
            attached.driver_detach(context, server, self.steps.cinder, self.steps.driver)
        self.steps.detach_volume(context, mapping, server, destroy_bdm=is_final, **more)

    def finish_detach(self, context: Any, mapping: Any, server: Any, **more: Any) -> None:
        """Finish a detach. Only the host's refusal rolls it back: else it stays `detaching`."""
        try:
            self.volumes.detach(server, mapping.volume_id)
        except HostFailed:
            self.steps.cinder.roll_detaching(context, mapping.volume_id)
            raise
        self.steps.detach_volume(context, mapping, server, **more)

    @contextlib.contextmanager
    def preparing(self, server: Any, mappings: Any) -> Iterator[None]:
        """Around Nova's making of volumes from snapshots, in a build or an unshelve."""
        new = _unconnected(mappings)
        yield
        self.volumes.inherit_places(server, new)

    def prepare_rebuild(self, context: Any, server: Any) -> None:
        """Settle an attach or a detach that a lost host may have left unfinished."""
        mappings = objects.BlockDeviceMappingList.get_by_instance_uuid(context, server.uuid)
        for mapping in _attached(mappings):
            self._leave_transition(context, mapping, self.statuses(mapping))
        self.volumes.inherit_places(server, _unconnected(mappings))

    def reattach(self, context: Any, server: Any) -> None:
        """Attach a server's volumes to this host again, which may have begun to hand them over."""
        mappings = objects.BlockDeviceMappingList.get_by_instance_uuid(context, server.uuid)
        self.steps.reconnect_volumes(context, server, mappings)

    def keep_one(self, context: Any, mappings: Any) -> None:
        """Leave each volume one attachment. A move that died halfway may have left two."""
        for mapping in _attached(mappings):
            found = self.statuses(mapping)
            if found and mapping.attachment_id not in found:
                mapping.attachment_id = min(found)
                mapping.save()
            for spare in found.keys() - {mapping.attachment_id}:
                self.steps.cinder.attachment_delete(context, spare)
            self._leave_transition(context, mapping, found)

    def _leave_transition(self, context: Any, mapping: Any, statuses: dict[str, str]) -> None:
        """End `attaching` or `detaching`, in which Cinder makes no further attachment."""
        if statuses.get(mapping.attachment_id) == "attaching":
            self.steps.cinder.attachment_complete(context, mapping.attachment_id)
        elif statuses.get(mapping.attachment_id) == "attached":
            self.steps.cinder.roll_detaching(context, mapping.volume_id)


def _attached(mappings: Any) -> list[Any]:
    return [each for each in mappings if each.is_volume and each.attachment_id]


def _unconnected(mappings: Any) -> list[Any]:
    return [each for each in mappings if each.is_volume and not block_devices.is_connected(each)]
