"""A VM's files in a resize on the same host. Its root disk keeps a snapshot for the revert.

A guest may spread over a larger disk at once, so only going back in time gives it the old size.
"""

import json
import os
import shutil
from pathlib import Path

from nova_nested.agent.state import space
from nova_nested.agent.state.server import Places, ServerRecord
from nova_nested.agent.system import commands
from nova_nested.agent.vm import monitor, qemu, vm_files
from nova_nested.common import files

_SNAPSHOT = "before-resize"


def take_over(server: ServerRecord, places: Places) -> None:
    """Give a resized VM its former self's files, and its larger disk."""
    spec, former, owner = server.spec, places.former, server.first_id
    for image in spec.images:
        places.image(image).hardlink_to(former.image(image))
    state = vm_files.to_bundle(former, is_running=False)
    with space.of(places.config).claim(space.taken_by(*state), "the server's files"):
        for each in state:
            os.chown(shutil.copy(each, places.folder), owner, owner)
    os.chown(places.disk, owner, owner)
    if spec.boots_from_volume:
        return
    if not _snapshot_marker(former).exists():
        # One that a confirm has failed to delete would take a revert back too far.
        _delete_snapshot(places.disk, owner)
        _snapshot_marker(former).touch()
        files.flush(former.folder)
    if not _has_snapshot(places.disk, owner):
        _qemu_img(places.disk, owner, ("snapshot", "-c", _SNAPSHOT))
    if (size := spec.size.disk_gb * space.GIB) > vm_files.virtual_size(places.disk, "qcow2"):
        _qemu_img(places.disk, owner, ("resize", "-q"), size)


def confirm(server: ServerRecord, places: Places, is_running: bool) -> None:
    if is_running:
        named = {"device": qemu.ROOT_NODE, "name": _SNAPSHOT}
        monitor.execute(places, "blockdev-snapshot-delete-internal-sync", named)
    else:
        _delete_snapshot(places.disk, server.first_id)


def revert(former: Places, owner: int) -> None:
    for each in (former.disk, *former.folder.glob("disk.*")):
        os.chown(each, owner, owner)
    if not _snapshot_marker(former).exists():
        return
    if _has_snapshot(former.disk, owner):
        _qemu_img(former.disk, owner, ("snapshot", "-a", _SNAPSHOT))
        _delete_snapshot(former.disk, owner)
    _snapshot_marker(former).unlink()


def _snapshot_marker(former: Places) -> Path:
    """A marker that says that the disk's snapshot, if it has one, is of this resize."""
    return former.sharing.with_suffix(".snapshot")


def _has_snapshot(disk: Path, owner: int) -> bool:
    return _SNAPSHOT in _qemu_img(disk, owner, ("snapshot", "-l")).split()


def _delete_snapshot(disk: Path, owner: int) -> None:
    if _has_snapshot(disk, owner):
        _qemu_img(disk, owner, ("snapshot", "-d", _SNAPSHOT))


def _qemu_img(disk: Path, owner: int, action: tuple[str, ...], *more: object) -> str:
    """Run qemu-img as the VM's user, whose QEMU may have written anything into the file."""
    with disk.open("rb") as opened:
        node = json.dumps(qemu.layered(opened.fileno(), None, ""))
        return commands.run(
            *(*commands.unprivileged(owner), "qemu-img", *action, f"json:{node}", *more),
            files=[opened.fileno()],
            timeout=commands.LONG_SECONDS,
        )
