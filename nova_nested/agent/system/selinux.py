"""Whether SELinux would let systemd start the agent.

The targeted policy starts a program of these types as an unconfined service, and the agent's guests
are then unconfined too. A file that was moved here keeps the label of the place that it came from.
"""

import contextlib
import os
import shlex
import sys
from pathlib import Path

_ENFORCING = Path("/sys/fs/selinux/enforce")
_STARTED_UNCONFINED = ("bin_t", "usr_t")


def problems() -> list[str]:
    program = Path(sys.executable).resolve()
    with contextlib.suppress(OSError):
        if _ENFORCING.read_text().strip() == "1":
            kind = os.getxattr(program, "security.selinux").decode().split(":")[2]
            if kind not in _STARTED_UNCONFINED:
                return [
                    f"{program} has the label {kind}, so systemd cannot start the agent. Keep the "
                    f"agent under /opt, and run: restorecon -RF {shlex.quote(sys.base_prefix)}"
                ]
    return []
