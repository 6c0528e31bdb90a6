"""What a booted machine has, and container engines and Kubernetes look for in a system."""

import contextlib
import logging
import platform
import stat
from pathlib import Path

from nova_nested.agent.container.guest_files import GuestFiles
from nova_nested.agent.errors import AgentError
from nova_nested.agent.system import mounts
from nova_nested.common.process import Process

LOG = logging.getLogger(__name__)

_IN_KERNEL = Path("/proc/config.gz")
# Where distributions put the configuration of a kernel that does not show its own.
_ON_HOST = ("/boot/config-{}", "/usr/lib/modules/{}/config")


def give_kernel_configuration(files: GuestFiles) -> None:
    """Copy the host's into the guest's /boot. kubeadm refuses a node that has none."""
    release = platform.release()
    place = f"/boot/config-{release}"
    if _IN_KERNEL.exists() or not files.is_plain_folder("/boot") or files.read(place, 1):
        return
    for file in (Path(each.format(release)) for each in _ON_HOST):
        with contextlib.suppress(OSError):
            # A guest learns no more than any user of the host can.
            if file.stat().st_mode & stat.S_IROTH:
                files.write(place, file.read_bytes())
                return


def share_mounts(server_id: str, container: Process) -> None:
    """Let the guest's mounts reach its services and pods. In a container, systemd does not."""
    try:
        mounts.inside(container.descriptor, mounts.share_all)
    except AgentError as error:
        LOG.warning("Pods in server %s may not get mounts from its node: %s", server_id, error)
