"""A container's cgroup, which the OCI runtime has made, in either version."""

import contextlib
import os
from pathlib import Path

from nova_nested.agent.system import units

_SLICE = "machine.slice"
_ROOT = Path("/sys/fs/cgroup")
# The files that manage the groups below. The limits stay the host's.
_DELEGATED = ("", "cgroup.procs", "cgroup.threads", "cgroup.subtree_control", "tasks")
_MOST_DESCENDANTS = 4096
# Under systemd, crun puts the container one level down.
_BY_CRUN = "container"


def is_by_systemd() -> bool:
    """A group that systemd does not know may lose its controllers at a reload, and its limits."""
    return units.has_systemd() and Path("/run/dbus/system_bus_socket").exists()


def path_for(server_id: str) -> str:
    """The server's cgroup, as the OCI configuration names it."""
    return f"{_SLICE}:nova-nested:{server_id}" if is_by_systemd() else f"/nova-nested-{server_id}"


def delegate(server_id: str, owner: int) -> None:
    """Give the guest its cgroup, since systemd and container engines make groups of their own."""
    for outer in _folders(server_id):
        folder = outer / _BY_CRUN if (outer / _BY_CRUN).is_dir() else outer
        with contextlib.suppress(OSError):
            (folder / "cgroup.max.descendants").write_text(str(_MOST_DESCENDANTS))
        for name in _DELEGATED:
            with contextlib.suppress(FileNotFoundError):
                os.chown(folder / name, owner, owner)


def thaw(server_id: str) -> None:
    """Thaw the server's groups, which a guest can freeze: in v1 a frozen process does not die."""
    for name in _names(server_id):
        for state in (_ROOT / "freezer" / name).rglob("freezer.state"):
            with contextlib.suppress(OSError):
                state.write_text("THAWED")


def is_frozen(server_id: str) -> bool:
    """Whether the container is frozen, or on its way there."""
    for name in _names(server_id):
        for group in (Path(name), Path(name, _BY_CRUN)):
            for file in (
                _ROOT / group / "cgroup.freeze",
                _ROOT / "freezer" / group / "freezer.state",
            ):
                with contextlib.suppress(OSError):
                    if file.read_text().strip() not in ("0", "THAWED"):
                        return True
    return False


def member_lists(server_id: str, pid: int) -> list[Path]:
    """The files by which to join the groups of one of the server's processes."""

    def has_it(listed: Path) -> bool:
        with contextlib.suppress(OSError):
            return str(pid) in listed.read_text().split()
        return False

    return [
        next(filter(has_it, folder.rglob("cgroup.procs")), folder / "cgroup.procs")
        for folder in _folders(server_id)
    ]


def processes(server_id: str) -> set[int]:
    found: set[int] = set()
    for listed in (file for each in _folders(server_id) for file in each.rglob("cgroup.procs")):
        with contextlib.suppress(OSError):
            found.update(map(int, listed.read_text().split()))
    return found


def consumption(server_id: str) -> tuple[int, int]:
    def number(*names: str) -> int:
        files = (folder / name for folder in _folders(server_id) for name in names)
        words = next((each.read_text().split() for each in files if each.exists()), ["0"])
        return int(words[1]) * 1000 if words[0] == "usage_usec" else int(words[0])

    is_unified = (_ROOT / "cgroup.controllers").exists()
    cpu = number("cpu.stat" if is_unified else "cpuacct.usage")
    files = (folder / "memory.stat" for folder in _folders(server_id))
    lines = next((each.read_text().splitlines() for each in files if each.exists()), [])
    # As docker stats does, leave out the cache that the kernel would drop first.
    idle = dict(map(str.split, lines)).get("inactive_file" if is_unified else "total_inactive_file")
    return cpu, max(number("memory.current", "memory.usage_in_bytes") - int(idle or 0), 0)


def oom_counters(server_id: str) -> list[Path]:
    """The first of these files to be there counts the container's kills for lack of memory."""
    places = ((_ROOT, "memory.events"), (_ROOT / "memory", "memory.oom_control"))
    groups = (Path(name, level) for name in _names(server_id) for level in (_BY_CRUN, ""))
    return [top / group / file for group in groups for top, file in places]


def can_pin() -> bool:
    """Whether groups can be kept to some of the processors."""
    with contextlib.suppress(FileNotFoundError):
        return "cpuset" in (_ROOT / "cgroup.controllers").read_text().split()
    return (_ROOT / "cpuset").is_dir()


def _names(server_id: str) -> tuple[str, str]:
    """Both names of a server's group, since a container keeps its own through an upgrade."""
    return f"nova-nested-{server_id}", f"{_SLICE}/nova-nested-{server_id}.scope"


def _folders(server_id: str) -> list[Path]:
    found = (top / name for name in _names(server_id) for top in (_ROOT, *_ROOT.iterdir()))
    return [each for each in found if each.is_dir()]
