"""Volumes that os-brick makes into devices of the worker's machine."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nova.conf
from os_brick import initiator
from os_brick.initiator import connector

from nova_nested.compute.volume import backends

NOVA = nova.conf.CONF

# Their connectors give a block device. Those of shared filesystems give a file, of any format.
_PROTOCOLS = (initiator.ISCSI, initiator.FIBRE_CHANNEL, initiator.NVMEOF, initiator.LOCAL)


class BrickBackend(backends.Backend):
    """Cinder admits the one machine that attached the volume, so a host must keep its worker."""

    def takes(self, driver_volume_type: str) -> bool:
        return driver_volume_type.upper() in _PROTOCOLS

    def connector(self) -> dict[str, Any]:
        multipath = NOVA.libvirt.volume_use_multipath
        return dict(
            connector.get_connector_properties(
                self.conf.volume.root_helper, NOVA.my_block_storage_ip, multipath, True
            )
        )

    def connect(self, connection_info: Mapping[str, Any]) -> backends.Opened:
        found = self._connector(connection_info).connect_volume(connection_info["data"])
        device = Path(found["path"]).resolve()
        blockdev = {"driver": "host_device", "filename": str(device), "cache": {"direct": True}}
        return backends.Opened(blockdev, devices=(device,))

    def extend(self, connection_info: Mapping[str, Any]) -> None:
        self._connector(connection_info).extend_volume(connection_info["data"])

    def disconnect(self, connection_info: Mapping[str, Any]) -> None:
        self._connector(connection_info).disconnect_volume(connection_info["data"], None)

    def _connector(self, connection_info: Mapping[str, Any]) -> Any:
        return connector.InitiatorConnector.factory(
            connection_info["driver_volume_type"],
            self.conf.volume.root_helper,
            use_multipath=NOVA.libvirt.volume_use_multipath,
        )
