"""Ceph's volumes, which QEMU opens by itself."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nova_nested.compute.volumes import backends


class RbdBackend(backends.Backend):
    """Needs neither root nor a device, and works from any worker."""

    def takes(self, driver_volume_type: str) -> bool:
        return driver_volume_type == "rbd"

    def connect(self, connection_info: Mapping[str, Any]) -> backends.Opened:
        data, folder = connection_info["data"], Path(self.conf.volume.ceph_config_dir)
        cluster, user = data.get("cluster_name") or "ceph", data.get("auth_username")
        pool, _, image = data["name"].partition("/")
        # Most clusters are called "ceph", so only the secret tells two apart.
        names = [each for each in (data.get("secret_uuid"), cluster) if each]
        settings = _first_present([folder / f"{each}.conf" for each in names])
        keyring = _first_present([folder / f"{each}.client.{user}.keyring" for each in names])
        monitors = zip(data["hosts"], data["ports"], strict=True)
        blockdev = {
            "driver": "rbd",
            "pool": pool,
            "image": image,
            "server": [{"host": host, "port": str(port)} for host, port in monitors],
            "cache": {"direct": True},
        }
        # Where Ceph looks for them, whatever the cluster is called.
        files = {"/etc/ceph/ceph.conf": settings}
        if data.get("auth_enabled"):
            blockdev["user"], files[f"/etc/ceph/ceph.client.{user}.keyring"] = user, keyring
        return backends.Opened(
            {**blockdev, "conf": "/etc/ceph/ceph.conf"}, files, needs_network=True
        )


def _first_present(files: list[Path]) -> Path:
    """The first file that exists, or else the last, which the export's error will then name."""
    return next((each for each in files if each.exists()), files[-1])
