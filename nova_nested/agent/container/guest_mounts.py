"""The mounts of a running container, and what its processes hold in a folder.

The container has to be frozen, or the answers would not last.
"""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from nova_nested.agent.system import cgroup
from nova_nested.common.process import Process

_ESCAPE = re.compile(rb"\\([0-7]{3})")


@dataclasses.dataclass(frozen=True)
class Mount:
    """One line of the container's mount table."""

    place: str
    source: str


def within(container: Process, folder: str) -> list[Mount]:
    """The mounts at and below a folder, in the order in which they were made."""
    lines = Path(f"/proc/{container.pid}/mountinfo").read_bytes().splitlines()
    rows = (each.split(b" ") for each in lines)
    table = (Mount(_text(each[4]), _text(each[each.index(b"-", 6) + 2])) for each in rows)
    return [each for each in table if PurePosixPath(each.place).is_relative_to(folder)]


def is_in_use(server_id: str, folder: str) -> bool:
    """Whether a process works in the folder, or has one of its files open or mapped."""
    held = (path for pid in cgroup.processes(server_id) for path in _held_by(pid))
    return any(each.is_relative_to(folder) for each in held)


def _held_by(pid: int) -> Iterator[Path]:
    process = Path(f"/proc/{pid}")
    with contextlib.suppress(OSError):
        for link in (process / "cwd", *process.glob("fd/*"), *process.glob("map_files/*")):
            with contextlib.suppress(OSError):
                yield link.readlink()


def _text(field: bytes) -> str:
    return os.fsdecode(_ESCAPE.sub(lambda found: bytes([int(found[1], 8)]), field))
