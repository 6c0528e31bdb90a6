"""Nova's work on volumes, in a process that serves many hosts and repeats steps of moves."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from nova import objects
from nova.virt import block_device

from nova_nested.compute.exceptions import HostFailed
from nova_nested.compute.nova_compat import events, migrations
from nova_nested.compute.served_host import ServedHost
from nova_nested.compute.volume import block_devices
from nova_nested.compute.volume.exceptions import SkipRollback, Undecided

_GOES_ON = "It is not finished, and the cloud keeps trying."

# Nova logs this as an error at each detach, though by then the driver has been asked.
logging.getLogger(block_device.__name__).addFilter(
    lambda record: "Unable to call for a driver detach" not in str(record.msg)
)


class AttachingManager(migrations.MigratingManager):
    """A manager that keeps Cinder's attachments true."""

    served: ServedHost

    def _attachments(self, mapping: Any) -> dict[str, str]:
        """The status of each that Cinder has between the mapping's volume and its server."""
        raise NotImplementedError

    def reserve_block_device_name(self, context: Any, instance: Any, **call: Any) -> Any:
        """From here on, the attach is finished even if its message is lost."""
        with self._suspecting(instance):
            return super().reserve_block_device_name(context, instance=instance, **call)

    def attach_volume(self, context: Any, instance: Any, bdm: Any) -> None:
        with self._suspecting(instance):
            super().attach_volume(context, instance=instance, bdm=bdm)

    def detach_volume(self, context: Any, instance: Any, **call: Any) -> None:
        with self._suspecting(instance):
            super().detach_volume(context, instance=instance, **call)

    @contextlib.contextmanager
    def _suspecting(self, instance: Any) -> Iterator[None]:
        try:
            yield
        finally:
            self.served.volumes.suspect(instance.uuid)

    def _attach_volume(self, context: Any, instance: Any, bdm: Any) -> None:
        """If the host may have the volume, it stays `attaching`, and keeps its export."""
        try:
            super()._attach_volume(context, instance, bdm)
        except SkipRollback as undecided:
            # On its way out, Nova has saved the mapping without its connection.
            if exported := self.served.volumes.attachment_of(bdm.volume_id):
                bdm["connection_info"] = exported.connection_info
                bdm.save()
            events.fail_step(context, instance, "attach", f"{_GOES_ON} {undecided}")

    def _detach_volume(
        self, context: Any, bdm: Any, instance: Any, destroy_bdm: bool = True, **more: Any
    ) -> None:
        """Nova asks the driver only if the server is on CONF.host, which no delegated host is."""
        if instance.host == self.host and destroy_bdm:
            try:
                self._finish_detach(context, bdm, instance, **more)
            except Undecided as undecided:
                events.fail_step(context, instance, "detach", f"{_GOES_ON} {undecided}")
            return
        if instance.host == self.host:
            attached = block_device.convert_volume(bdm)
            attached.driver_detach(context, instance, self.volume_api, self.driver)
        super()._detach_volume(context, bdm, instance, destroy_bdm=destroy_bdm, **more)

    def _finish_detach(self, context: Any, bdm: Any, instance: Any, **more: Any) -> None:
        """Only the host's refusal rolls a detach back. Otherwise the volume stays `detaching`."""
        try:
            self.served.volumes.detach(instance, bdm.volume_id)
        except HostFailed:
            self.volume_api.roll_detaching(context, bdm.volume_id)
            raise
        super()._detach_volume(context, bdm, instance, **more)

    def _prep_block_device(self, context: Any, instance: Any, bdms: Any) -> Any:
        """Nova makes volumes from snapshots here, in a build or an unshelve."""
        new = _unconnected(bdms)
        prepared = super()._prep_block_device(context, instance, bdms)
        self.served.volumes.inherit_places(instance, new)
        return prepared

    def _do_rebuild_instance_with_claim(
        self, context: Any, instance: Any, *args: Any, **kwargs: Any
    ) -> Any:
        """A host that is lost may have left an attach or a detach unfinished."""
        bdms = objects.BlockDeviceMappingList.get_by_instance_uuid(context, instance.uuid)
        for bdm in (each for each in bdms if each.is_volume and each.attachment_id):
            self._leave_transition(context, bdm, self._attachments(bdm))
        self.served.volumes.inherit_places(instance, _unconnected(bdms))
        return super()._do_rebuild_instance_with_claim(context, instance, *args, **kwargs)

    def _terminate_volume_connections(self, context: Any, instance: Any, bdms: Any) -> None:
        self._keep_one_attachment(context, bdms)
        super()._terminate_volume_connections(context, instance, bdms)

    def _update_volume_attachments(self, context: Any, instance: Any, bdms: Any) -> None:
        self._keep_one_attachment(context, bdms)
        super()._update_volume_attachments(context, instance, bdms)

    def _reattach_volumes(self, context: Any, instance: Any) -> None:
        bdms = objects.BlockDeviceMappingList.get_by_instance_uuid(context, instance.uuid)
        self._update_volume_attachments(context, instance, bdms)
        self._get_instance_block_device_info(context, instance, refresh_conn_info=True, bdms=bdms)
        self._complete_volume_attachments(context, bdms)

    def _keep_one_attachment(self, context: Any, bdms: Any) -> None:
        """A move makes a new one, deletes the old and notes that. It may die between any two."""
        for bdm in (each for each in bdms if each.is_volume and each.attachment_id):
            found = self._attachments(bdm)
            if found and bdm.attachment_id not in found:
                bdm.attachment_id = min(found)
                bdm.save()
            for spare in found.keys() - {bdm.attachment_id}:
                self.volume_api.attachment_delete(context, spare)
            self._leave_transition(context, bdm, found)

    def _leave_transition(self, context: Any, bdm: Any, attachments: dict[str, str]) -> None:
        """Cinder makes no further attachment of a volume that is `attaching` or `detaching`."""
        if attachments.get(bdm.attachment_id) == "attaching":
            self.volume_api.attachment_complete(context, bdm.attachment_id)
        elif attachments.get(bdm.attachment_id) == "attached":
            self.volume_api.roll_detaching(context, bdm.volume_id)


def _unconnected(bdms: Any) -> list[Any]:
    return [each for each in bdms if each.is_volume and not block_devices.is_connected(each)]
