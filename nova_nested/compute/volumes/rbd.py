"""Ceph's volumes, which QEMU opens by itself."""

import json
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from oslo_utils import netutils

from nova_nested.common.exceptions import ConfigError
from nova_nested.compute.volumes import backends
from nova_nested.db import records

# Of Cinder's words for a connection, those that name the cluster and our user in it.
_CLUSTER = ("cluster_name", "secret_uuid", "auth_enabled", "auth_username", "hosts", "ports")
_COMMAND_SECONDS = 30
# Ceph's default is an hour, after which a machine that was only cut off could write again.
_BLOCKED_SECONDS = 365 * 24 * 3600


class RbdBackend(backends.Backend):
    """Needs neither root nor a device, and works from any worker."""

    def takes(self, driver_volume_type: str) -> bool:
        return driver_volume_type == "rbd"

    def check_machine(self) -> None:
        if missing := [each for each in ("rbd", "ceph") if not shutil.which(each)]:
            raise ConfigError(
                f"The command {missing[0]} is missing, which takes a Ceph volume from a worker's "
                "machine that has failed. Install ceph-common."
            )

    def connect(self, connection_info: Mapping[str, Any]) -> backends.Opened:
        data = connection_info["data"]
        pool, _, image = data["name"].partition("/")
        settings, keyring = self._files(data)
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
            user = data.get("auth_username")
            blockdev["user"], files[f"/etc/ceph/ceph.client.{user}.keyring"] = user, keyring
        return backends.Opened(
            {**blockdev, "conf": "/etc/ceph/ceph.conf"}, files, needs_network=True
        )

    def clients(self, connection_info: Mapping[str, Any]) -> list[records.StorageClient]:
        """The image's watchers. QEMU is one, also of a volume that it only reads."""
        data = connection_info["data"]
        cluster = {name: data.get(name) for name in _CLUSTER}
        status = json.loads(self._run(cluster, "rbd", "status", "--format=json", data["name"]))
        return [
            records.StorageClient(kind="rbd", address=each["address"], storage=cluster)
            for each in status["watchers"]
        ]

    def evict(self, client: records.StorageClient) -> None:
        """Add the client to Ceph's blocklist, which the usual `profile rbd` allows."""
        words = ("osd", "blocklist", "add", client.address, str(_BLOCKED_SECONDS))
        self._run(client.storage, "ceph", *words)

    def _files(self, cluster: Mapping[str, Any]) -> tuple[Path, Path]:
        """A cluster's settings, and our user's keyring."""
        folder, user = Path(self.conf.volume.ceph_config_dir), cluster.get("auth_username")
        # Most clusters are called "ceph", so only the secret tells two apart.
        known_as = (cluster.get("secret_uuid"), cluster.get("cluster_name") or "ceph")
        names = [each for each in known_as if each]
        return (
            _first_present([folder / f"{each}.conf" for each in names]),
            _first_present([folder / f"{each}.client.{user}.keyring" for each in names]),
        )

    def _run(self, cluster: Mapping[str, Any], program: str, *words: str) -> str:
        settings, keyring = self._files(cluster)
        options = ["--conf", str(settings)]
        if monitors := list(zip(cluster["hosts"], cluster["ports"], strict=True)):
            listed = (f"{netutils.escape_ipv6(host)}:{port}" for host, port in monitors)
            options += ["-m", ",".join(listed)]
        if cluster["auth_enabled"]:
            options += ["--id", cluster["auth_username"], "--keyring", str(keyring)]
        done = subprocess.run(
            [program, *options, *words], capture_output=True, text=True, timeout=_COMMAND_SECONDS
        )
        if done.returncode:
            raise OSError(f"{program} failed: {done.stderr.strip()}")
        return done.stdout


def _first_present(files: list[Path]) -> Path:
    """The first file that exists, or else the last, which the export's error will then name."""
    return next((each for each in files if each.exists()), files[-1])
