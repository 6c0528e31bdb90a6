"""The lab's own cgroup subtree, which is how every process of it is found again."""

import contextlib
import dataclasses
import hashlib
import json
import os
import signal
import time
from pathlib import Path
from typing import Self

from nova_nested.common import files
from nova_nested.lab.layout import Lab, LabError

UNIFIED = "unified"
_ROOT = Path("/sys/fs/cgroup")
_CONTROLLERS = "+cpu +memory +pids"
_KILL_SECONDS = 60


def is_unified() -> bool:
    return (_ROOT / "cgroup.controllers").exists()


def hierarchies() -> dict[str, Path]:
    """This process's v1 cgroups by the controllers of each, and as "unified" a v2 beside them."""
    mounted = []
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        before, _, after = line.partition(" - ")
        if after.startswith(("cgroup ", "cgroup2 ")):
            root, point = before.split()[3:5]
            named = after.split()[2].split(",") if after.startswith("cgroup ") else [UNIFIED]
            mounted.append((set(named), root, Path(point)))
    found = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        controllers = controllers or UNIFIED
        for options, root, folder in mounted:
            if options.issuperset(controllers.split(",")):
                found[controllers] = folder / os.path.relpath(path, root)
    return found


@dataclasses.dataclass(frozen=True)
class Cgroup:
    """One group, by its folder in each hierarchy."""

    folders: tuple[Path, ...]

    @classmethod
    def of(cls, lab: Lab) -> Self:
        with contextlib.suppress(FileNotFoundError):
            return cls(tuple(map(Path, json.loads((lab.run / "cgroups.json").read_text()))))
        name = f"nova-nested-lab-{hashlib.sha256(bytes(lab.folder)).hexdigest()[:12]}"
        # In v2 only the root may have both processes and children with controllers.
        parents = [_ROOT] if is_unified() else hierarchies().values()
        return cls(tuple(parent / name for parent in parents))

    def record(self, lab: Lab) -> None:
        """Store the group's place, since `down` may be run from another cgroup than `up` was."""
        files.write_atomically(lab.run / "cgroups.json", json.dumps(list(map(str, self.folders))))

    def __truediv__(self, name: str) -> Self:
        return type(self)(tuple(folder / name for folder in self.folders))

    def create(self, with_controllers: bool = True) -> None:
        try:
            for folder in self.folders:
                if is_unified() and with_controllers:
                    (folder.parent / "cgroup.subtree_control").write_text(_CONTROLLERS)
                folder.mkdir(exist_ok=True)
                for name in () if is_unified() else ("cpuset.cpus", "cpuset.mems"):
                    if (folder / name).exists():
                        (folder / name).write_text((folder.parent / name).read_text())
        except OSError as error:
            raise LabError(
                f"Cannot make a cgroup: {error}. Run the lab as root on a machine or in a VM."
            ) from None

    def join(self) -> None:
        for folder in self.folders:
            (folder / "cgroup.procs").write_text("0")

    def move_processes_to(self, leaf: str) -> None:
        """Empty this group, so that in v2 its children can have controllers."""
        (self / leaf).create(with_controllers=False)
        for folder in self.folders:
            while pids := (folder / "cgroup.procs").read_text().split():
                for pid in pids:
                    with contextlib.suppress(ProcessLookupError):
                        (folder / leaf / "cgroup.procs").write_text(pid)

    def destroy(self) -> None:
        """Kill what is in it, and remove it."""
        deadline = time.monotonic() + _KILL_SECONDS
        while remaining := [Path(g) for f in self.folders for g, _, _ in os.walk(f, topdown=False)]:
            if time.monotonic() > deadline:
                raise LabError(f"Processes in {remaining[0]} do not die. Check the kernel's log.")
            for group in remaining:
                with contextlib.suppress(OSError):
                    # Zero stands for a process of another PID namespace, and would mean ours.
                    for pid in filter(None, map(int, (group / "cgroup.procs").read_text().split())):
                        os.kill(pid, signal.SIGKILL)
                    group.rmdir()
            time.sleep(0.02)
