"""FUSE in a container."""

import contextlib
from pathlib import Path

from nova_nested.agent.errors import AgentError
from nova_nested.agent.system import mounts


def abort_connections(owners: range, stage: Path) -> None:
    """Abort the guest's FUSE mounts: a process that waits for its own survives SIGKILL."""

    def abort() -> None:
        mounts.fuse_control(stage / "fuse")
        for connection in (stage / "fuse").iterdir():
            with contextlib.suppress(OSError):
                if connection.stat().st_uid in owners:
                    (connection / "abort").write_text("1")

    # A kernel without FUSE has nothing to abort.
    with contextlib.suppress(AgentError):
        mounts.privately(stage, abort)
