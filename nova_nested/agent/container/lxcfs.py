"""A system container's own view of memory, load and uptime, where the host runs lxcfs.

A mount of it dies with the daemon, and then cannot even be read. So each container's mounts are
replaced when lxcfs starts, and removed when it stops.
"""

import contextlib
import errno
import os
from pathlib import Path

from nova_nested.agent.system import mounts
from nova_nested.common.process import Process

_HOME = Path("/var/lib/lxcfs")
_FILES = [Path("/proc", n) for n in ("diskstats", "loadavg", "meminfo", "stat", "swaps", "uptime")]


def instance() -> int | None:
    """Differs for each start of lxcfs whose mounts are in use. None while it is not running."""
    with contextlib.suppress(OSError):
        return _device(_HOME / "proc/uptime")
    return None


def show(guest: Process, current: int | None) -> None:
    with contextlib.ExitStack() as held:
        wanted = _FILES if current else []
        fresh = {f: held.enter_context(mounts.cloned(_HOME / f.relative_to("/"))) for f in wanted}

        def replace() -> None:
            for file in _FILES:
                try:
                    is_current = _device(file) == current
                except OSError as error:
                    if error.errno not in (errno.ENOTCONN, errno.ECONNABORTED):
                        continue
                    mounts.detach(file)
                    is_current = False
                if file in fresh and not is_current:
                    mounts.attach(fresh[file], file)

        mounts.inside(guest.descriptor, replace)


def _device(file: Path) -> int:
    """The file's device, after a statvfs: unlike a stat, that always reaches the daemon."""
    descriptor = os.open(file, os.O_PATH | os.O_NOFOLLOW)
    try:
        os.statvfs(descriptor)
        return os.stat(descriptor).st_dev  # noqa: PTH116
    finally:
        os.close(descriptor)
