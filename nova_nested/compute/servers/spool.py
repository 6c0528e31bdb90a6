"""The worker's own disk, on which images and snapshots wait to be inspected."""

import contextlib
import functools
import tempfile
import threading
from collections.abc import Iterator
from typing import IO

import nova.conf

from nova_nested.compute.host.context import HostContext


@contextlib.contextmanager
def file(host: HostContext) -> Iterator[IO[bytes]]:
    with (
        _turns(host.record.project_id, host.shared.conf.compute.transfers_per_project),
        tempfile.TemporaryFile(dir=nova.conf.CONF.tempdir) as opened,
    ):
        yield opened


@functools.cache
def _turns(project_id: str, at_once: int) -> threading.Semaphore:
    """Bounds the disk that one project's hosts can tie up by taking their time."""
    return threading.Semaphore(at_once)
