"""A container's cgroup, which the OCI runtime has made, in either version."""

import contextlib
import os
from pathlib import Path

_ROOT = Path("/sys/fs/cgroup")
# The files that manage the groups below. The limits stay the host's.
_DELEGATED = ("", "cgroup.procs", "cgroup.threads", "cgroup.subtree_control", "tasks")
_MOST_DESCENDANTS = 4096


def name_of(server_id: str) -> str:
    return f"nova-nested-{server_id}"


def delegate(server_id: str, owner: int) -> None:
    """systemd and container engines need groups of their own."""
    for folder in _folders(server_id):
        with contextlib.suppress(OSError):
            (folder / "cgroup.max.descendants").write_text(str(_MOST_DESCENDANTS))
        for name in _DELEGATED:
            with contextlib.suppress(FileNotFoundError):
                os.chown(folder / name, owner, owner)


def thaw(server_id: str) -> None:
    """In version 1 a frozen process does not die, and a guest can freeze its own groups."""
    for state in (_ROOT / "freezer" / name_of(server_id)).rglob("freezer.state"):
        with contextlib.suppress(OSError):
            state.write_text("THAWED")


def consumption(server_id: str) -> tuple[int, int]:
    def number(*names: str) -> int:
        files = (folder / name for folder in _folders(server_id) for name in names)
        words = next((each.read_text().split() for each in files if each.exists()), ["0"])
        return int(words[1]) * 1000 if words[0] == "usage_usec" else int(words[0])

    is_unified = (_ROOT / "cgroup.controllers").exists()
    cpu = number("cpu.stat" if is_unified else "cpuacct.usage")
    return cpu, number("memory.current", "memory.usage_in_bytes")


def _folders(server_id: str) -> list[Path]:
    name = name_of(server_id)
    return [each for each in (_ROOT / name, *_ROOT.glob(f"*/{name}")) if each.is_dir()]
