"""A VM's ephemeral disk, as a qcow2 in a backup. Glance would store a raw disk's holes."""

import os
from pathlib import Path

from nova_nested.agent.errors import AgentError
from nova_nested.agent.system import commands
from nova_nested.agent.vm import vm_files


def pack(disk: Path, image: Path, owner: int) -> None:
    _convert(disk, "raw", image, "qcow2", owner)


def fill(disk: Path, image: Path, owner: int) -> None:
    """Write an image over a disk, which keeps its size."""
    size = disk.stat().st_size
    if vm_files.virtual_size(image, "qcow2") > size:
        raise AgentError("An ephemeral disk is smaller than its backup. Use a larger flavor.")
    _convert(image, "qcow2", disk, "raw", owner)
    os.truncate(disk, size)


def _convert(source: Path, its_format: str, target: Path, wanted: str, owner: int) -> None:
    with source.open("rb") as given, target.open("wb") as made:
        os.fchown(made.fileno(), owner, owner)
        files = [given.fileno(), made.fileno()]
        commands.run(
            *commands.unprivileged(owner),
            *("qemu-img", "convert", "-q", "-f", its_format, "-O", wanted),
            *(f"/proc/self/fd/{each}" for each in files),
            files=files,
            timeout=commands.LONG_SECONDS,
        )
