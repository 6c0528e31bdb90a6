"""Writing a file so that a crash leaves either the old one or the new."""

import os
import resource
import tempfile
from pathlib import Path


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


def raise_open_limit() -> None:
    """Raise the limit of open files, for a process that serves many hosts or ports."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
