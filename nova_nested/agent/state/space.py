"""The free space of the host's disk. Servers' disks are sparse, and fail when it runs out."""

import contextlib
import functools
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path

from nova_nested.agent.config import Config
from nova_nested.agent.errors import AgentError

MIB, GIB = 1024**2, 1024**3
# So that a host at its limit does not open and close all the time.
_RECOVERY = 1.25


class FreeSpace:
    """Hands out what is free above the reserve, to one large write at a time."""

    def __init__(self, folder: Path, reserve: int) -> None:
        self._folder, self._reserve = folder, reserve
        self._lock = threading.Lock()
        self._claimed = 0

    def is_short(self, was_short: bool) -> bool:
        return self._free() < self._reserve * (_RECOVERY if was_short else 1)

    def available(self) -> int:
        return max(self._free() - self._reserve - self._claimed, 0)

    @contextlib.contextmanager
    def claim(self, size: int, purpose: str) -> Iterator[None]:
        """Hold it while writing, so that writes which each fit do not fill the disk together."""
        with self._lock:
            if size > self.available():
                raise self.shortage(f"{purpose} needs {-(-size // MIB)} MiB")
            self._claimed += size
        try:
            yield
        finally:
            with self._lock:
                self._claimed -= size

    def shortage(self, need: str) -> AgentError:
        return AgentError(
            f"The host's disk has {self.available() // MIB} MiB to spare, and {need}. Free some "
            "space, or use another host."
        )

    def _free(self) -> int:
        return shutil.disk_usage(self._folder).free


def of(config: Config) -> FreeSpace:
    """The one that all parts of the agent share."""
    return _shared(config.state_dir, config.min_free_mb * MIB)


def taken_by(*files: Path) -> int:
    """Holes take nothing, and neither does a file that is not there."""
    return sum(each.stat().st_blocks * 512 for each in files if each.exists())


_shared = functools.cache(FreeSpace)
