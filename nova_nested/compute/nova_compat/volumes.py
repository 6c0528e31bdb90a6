"""Detaching a volume in a process that serves many hosts."""

import logging
from typing import Any

from nova.virt import block_device

from nova_nested.compute.nova_compat import migrations

# Nova logs this as an error at each detach, though by then the driver has been asked.
logging.getLogger(block_device.__name__).addFilter(
    lambda record: "Unable to call for a driver detach" not in str(record.msg)
)


class DetachingManager(migrations.MigratingManager):
    """A manager whose driver has let go of a volume before Cinder calls that free."""

    def _detach_volume(
        self, context: Any, bdm: Any, instance: Any, *args: Any, **kwargs: Any
    ) -> None:
        """Nova asks the driver only if the server is on CONF.host, which no delegated host is."""
        if instance.host == self.host:
            attached = block_device.convert_volume(bdm)
            attached.driver_detach(context, instance, self.volume_api, self.driver)
        super()._detach_volume(context, bdm, instance, *args, **kwargs)
