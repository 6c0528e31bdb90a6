"""Writing a file so that a crash leaves either the old one or the new."""

import contextlib
import fcntl
import os
import resource
import tempfile
from pathlib import Path
from typing import IO


def write_atomically(path: Path, content: bytes | str, mode: int = 0o600) -> None:
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            os.fchmod(descriptor, mode)
        commit(Path(draft), path)
    finally:
        Path(draft).unlink(missing_ok=True)


def commit(draft: Path, path: Path) -> None:
    """Give a finished file its name, durably."""
    flush(draft)
    draft.replace(path)
    flush(path.parent)


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def open_lock(path: Path) -> IO[bytes]:
    """Open a file to lock. Only its owner may, since anyone who can read a file can lock it."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    os.fchmod(descriptor, 0o600)
    return os.fdopen(descriptor, "wb")


def try_lock(path: Path) -> IO[bytes] | None:
    """Lock a file until the result is closed. None if another process has the lock."""
    lock = open_lock(path)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        return None
    return lock


def raise_open_limit(wanted: int = 0) -> None:
    """Raise the limit of open files to the hard limit, and that to `wanted` if we may."""
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < wanted:
        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, wanted))
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
