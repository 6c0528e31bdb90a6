"""Network namespaces that a file keeps alive, so that they need no process."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from nova_nested.agent.system import commands, mounts
from nova_nested.common import syscalls


def exists(file: Path) -> bool:
    return os.path.ismount(file)


def create(file: Path) -> None:
    file.parent.mkdir(0o700, exist_ok=True)
    file.touch()
    commands.run("unshare", f"--net={file}", "true")


def remove(file: Path) -> None:
    if exists(file):
        mounts.detach(file)
    file.unlink(missing_ok=True)


@contextlib.contextmanager
def entered(file: Path) -> Iterator[None]:
    """Move this thread there, with the programs that it runs and the sockets that it opens.

    /sys goes on showing the host's devices.
    """
    with Path("/proc/thread-self/ns/net").open("rb") as home, file.open("rb") as target:
        syscalls.set_network_namespace(target.fileno())
        try:
            yield
        finally:
            syscalls.set_network_namespace(home.fileno())
