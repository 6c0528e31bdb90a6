"""The worker's own disk, on which images wait on their way to and from hosts."""

import contextlib
import functools
import tempfile
import threading
from collections.abc import Iterator
from typing import IO, Any

import nova.conf

from nova_nested import workloads

# What each runtime's copy of a disk is, to a host and to Glance.
FORMATS = {"container": "rootfs", "vm": "qcow2"}
DISK_FORMATS = {"container": "raw", "vm": "qcow2"}
_UNSIZED_DISK_GB = 100


@contextlib.contextmanager
def file(host_project: str, options: Any) -> Iterator[IO[bytes]]:
    with (
        _turns(host_project, options.transfers_per_project),
        tempfile.TemporaryFile(dir=nova.conf.CONF.tempdir) as opened,
    ):
        yield opened


def largest_copy_gb(instance: Any) -> int:
    """A container of the first release may hold three times its flavor. A qcow2 has its tables."""
    is_container = workloads.Workload.of_image(instance.image_meta).runtime == "container"
    return int((4 if is_container else 2) * instance.flavor.root_gb or _UNSIZED_DISK_GB)


@functools.cache
def _turns(project_id: str, at_once: int) -> threading.Semaphore:
    """Bounds the disk that one project's hosts can tie up by taking their time."""
    return threading.Semaphore(at_once)
