"""Finding out what the machine can do by trying it, without trying again for each report."""

import os
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from nova_nested.agent.errors import AgentError
from nova_nested.agent.system import commands

_RETRY_SECONDS = 60


def folder() -> tempfile.TemporaryDirectory[str]:
    """A folder for a trial. It is in memory, so that a full disk does not fail the trial."""
    return tempfile.TemporaryDirectory(prefix="nova-nested-", dir="/run")


class Trial:
    """An attempt that needs root. A success counts until its program changes.

    A failure counts for a minute, since its cause may pass or be mended.
    """

    def __init__(self, attempt: Callable[[], None]) -> None:
        self._attempt, self._lock = attempt, threading.Lock()
        self._build: tuple[int, int] | None = None
        self._failure: str | None = None
        self._tried_at = 0.0

    def failure(self, program: str) -> str | None:
        """Why the attempt fails. None if it works, or if this user may not make it."""
        if os.geteuid() != 0:
            return None
        file = Path(commands.find(program) or program).stat()
        with self._lock:
            is_due = self._failure and time.monotonic() - self._tried_at > _RETRY_SECONDS
            if is_due or self._build != (file.st_ino, file.st_mtime_ns):
                try:
                    self._attempt()
                    self._failure = None
                except (AgentError, OSError) as error:
                    words = str(error).removesuffix(" Run 'nova-nested-agent check'.")
                    self._failure = words.rstrip(".")
                self._build, self._tried_at = (file.st_ino, file.st_mtime_ns), time.monotonic()
            return self._failure
