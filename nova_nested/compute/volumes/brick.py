"""Volumes that os-brick makes into devices of the worker's machine."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nova.conf
import os_brick
from os_brick import initiator
from os_brick.initiator import connector
from oslo_config import cfg
from oslo_privsep import priv_context

from nova_nested.compute.volumes import backends

NOVA = nova.conf.CONF

# Their connectors give a block device. Those of shared filesystems give a file, of any format.
_PROTOCOLS = (initiator.ISCSI, initiator.FIBRE_CHANNEL, initiator.NVMEOF, initiator.LOCAL)
# Cinder's drivers name an NVMe namespace by any of these.
_NAMESPACE = ("vol_uuid", "volume_nguid", "ns_id")


class BrickBackend(backends.Backend):
    """Cinder admits the one machine that attached the volume, so a host must keep its worker."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        # os-brick runs its commands through privsep, which ignores the helper that it is passed.
        priv_context.init(root_helper=shlex.split(conf.volume.root_helper))
        os_brick.setup(NOVA)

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

    def paths(self, connection_info: Mapping[str, Any]) -> set[tuple[str, ...]]:
        """The paths to a volume, each a target and a unit of it."""
        data, protocol = connection_info["data"], connection_info["driver_volume_type"].upper()
        if protocol == initiator.LOCAL:
            return {(data["device_path"],)}
        if protocol == initiator.NVMEOF:
            return {
                (each.get("target_nqn") or each["nqn"], *(str(each.get(n)) for n in _NAMESPACE))
                for each in data.get("volume_replicas") or [data]
            }
        name = "target_iqn" if protocol == initiator.ISCSI else "target_wwn"
        targets = data.get(f"{name}s") or data[name]
        targets = [targets] if isinstance(targets, str) else targets
        units = data.get("target_luns") or [data.get("target_lun")] * len(targets)
        return {(each.lower(), str(unit)) for each, unit in zip(targets, units, strict=False)}

    def extend(self, connection_info: Mapping[str, Any]) -> None:
        self._connector(connection_info).extend_volume(connection_info["data"])

    def disconnect(self, connection_info: Mapping[str, Any]) -> None:
        """Disconnect by force, as Nova does in a delete. An export has no cached write to lose."""
        found = self._connector(connection_info)
        found.disconnect_volume(connection_info["data"], None, force=True)

    def _connector(self, connection_info: Mapping[str, Any]) -> Any:
        return connector.InitiatorConnector.factory(
            connection_info["driver_volume_type"],
            self.conf.volume.root_helper,
            use_multipath=NOVA.libvirt.volume_use_multipath,
        )
