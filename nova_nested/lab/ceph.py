"""A Ceph cluster of one monitor and one OSD on a file, for Cinder."""

import sys
import uuid
from pathlib import Path

from nova_nested.lab import programs
from nova_nested.lab.daemons import Daemon
from nova_nested.lab.layout import Lab, LabError

POOL, USER, MONITOR_PORT = "volumes", "cinder", 3300
_OSD_BYTES = 32 * 1024**3
_DEBIAN_MODULES = Path("/usr/lib/python3/dist-packages")
_SETTINGS = """\
[global]
fsid = {fsid}
mon_host = v2:127.0.0.1:{port}
public_addr = 127.0.0.1
cluster_addr = 127.0.0.1
auth_allow_insecure_global_id_reclaim = false
log_to_file = false
mon_cluster_log_to_file = false
mon_cluster_log_to_stderr = false
mon_data_avail_crit = 0
osd_pool_default_size = 1
osd_pool_default_pg_autoscale_mode = off
osd_crush_chooseleaf_type = 0
[mon]
mon_data = {folder}/mon
run_dir = /run/tmp
[osd]
osd_data = {folder}/osd
run_dir = /run/tmp
bluestore_block_create = true
bluestore_block_size = {size}
osd_memory_target = 1073741824
[client]
admin_socket = ""
"""


def config_dir(lab: Lab) -> Path:
    return lab.etc / "ceph"


def environment(lab: Lab) -> dict[str, str]:
    """Cinder's environment, in which it runs the rbd command and imports Ceph's own modules."""
    keyring = config_dir(lab) / f"ceph.client.{USER}.keyring"
    return {"CEPH_ARGS": f"--keyring={keyring}", "PYTHONPATH": str(_folder(lab) / "modules")}


def create(lab: Lab) -> None:
    """Make Ceph's files, before its monitor starts."""
    folder, keys = _folder(lab), _folder(lab) / "keyring"
    for each in (config_dir(lab), folder / "osd", folder / "modules"):
        each.mkdir(parents=True)
    for name in ("rados", "rbd"):
        if not (found := list(_DEBIAN_MODULES.glob(f"{name}.{sys.implementation.cache_tag}*.so"))):
            raise LabError(f"python3-{name} is missing, or is for another Python. See bindep.txt.")
        (folder / "modules" / found[0].name).symlink_to(found[0])
    values = {"fsid": uuid.uuid4(), "folder": folder, "size": _OSD_BYTES, "port": MONITOR_PORT}
    (config_dir(lab) / "ceph.conf").write_text(_SETTINGS.format(**values))
    everything = {"mon": "allow *", "osd": "allow *", "mgr": "allow *"}
    for name, file, caps in (
        ("mon.", folder / "mon.keyring", {"mon": "allow *"}),
        ("client.admin", folder / "admin.keyring", everything),
        ("osd.0", folder / "osd/keyring", {**everything, "mon": "profile osd"}),
        (
            f"client.{USER}",
            config_dir(lab) / f"ceph.client.{USER}.keyring",
            {"mon": "profile rbd", "osd": f"profile rbd pool={POOL}"},
        ),
    ):
        granted = (word for each in caps.items() for word in ("--cap", *each))
        programs.run(lab, "ceph-authtool", "-C", file, "--gen-key", "-n", name, *granted)
        with keys.open("a") as every:
            every.write(file.read_text())
    programs.run(lab, *_program(lab, "ceph-mon"), "--mkfs", "-i", "a", "--keyring", keys)


def monitor(lab: Lab) -> Daemon:
    return Daemon("ceph-mon", [*_program(lab, "ceph-mon"), "-d", "-i", "a"], "is new leader")


def create_osd(lab: Lab) -> None:
    osd = uuid.uuid4()
    programs.run(lab, *_as_admin(lab), "osd", "create", osd)
    programs.run(lab, *_as_admin(lab), "osd", "pool", "create", POOL, 8)
    programs.run(lab, *_program(lab, "ceph-osd"), "--mkfs", "-i", 0, "--osd-uuid", osd)


def osd(lab: Lab) -> Daemon:
    return Daemon("ceph-osd", [*_program(lab, "ceph-osd"), "-d", "-i", 0], "booting -> active")


def _program(lab: Lab, name: str) -> list[object]:
    return [name, "--conf", config_dir(lab) / "ceph.conf"]


def _as_admin(lab: Lab) -> list[object]:
    return [*_program(lab, "ceph"), "--keyring", _folder(lab) / "admin.keyring"]


def _folder(lab: Lab) -> Path:
    return lab.run / "ceph"
