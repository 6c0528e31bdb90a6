"""Nova's work on volumes, in a process that serves many hosts and repeats steps of moves."""

import logging
from typing import Any

from nova import objects
from nova.virt import block_device

from nova_nested.compute.nova_compat import migrations

# Nova logs this as an error at each detach, though by then the driver has been asked.
logging.getLogger(block_device.__name__).addFilter(
    lambda record: "Unable to call for a driver detach" not in str(record.msg)
)


class AttachingManager(migrations.MigratingManager):
    """A manager that keeps Cinder's attachments true."""

    def _attachments(self, mapping: Any) -> dict[str, str]:
        """The status of each that Cinder has between the mapping's volume and its server."""
        raise NotImplementedError

    def _detach_volume(
        self, context: Any, bdm: Any, instance: Any, *args: Any, **kwargs: Any
    ) -> None:
        """Nova asks the driver only if the server is on CONF.host, which no delegated host is."""
        if instance.host == self.host:
            attached = block_device.convert_volume(bdm)
            attached.driver_detach(context, instance, self.volume_api, self.driver)
        super()._detach_volume(context, bdm, instance, *args, **kwargs)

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
            # After an arrival that failed. Cinder makes no further attachment in that state.
            if found.get(bdm.attachment_id) == "attaching":
                self.volume_api.attachment_complete(context, bdm.attachment_id)
