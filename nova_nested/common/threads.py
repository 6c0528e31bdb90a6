"""Starting threads, and having them wait."""

import os
import threading
import time
from collections.abc import Callable
from typing import TypeVarTuple

Arguments = TypeVarTuple("Arguments")
_NICENESS = 10


def start(
    work: Callable[[*Arguments], object], *arguments: *Arguments, name: str | None = None
) -> threading.Thread:
    """Do the work in a thread that does not keep the process from ending."""
    thread = threading.Thread(target=work, args=arguments, name=name, daemon=True)
    thread.start()
    return thread


def poll(check: Callable[[], object], seconds: float, pause: float = 0.05) -> bool:
    """Wait until the check passes. Return False if the time is up first."""
    deadline = time.monotonic() + seconds
    while not check():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True


def lower_priority() -> None:
    """Let calls, consoles and volumes have the processor before this one thread, for good."""
    os.nice(_NICENESS)
