"""Keeping the C heap of a process with many threads near the size of what it holds."""

import contextlib
import ctypes
import time

from nova_nested.common import threads

_M_ARENA_MAX = -8
_TRIM_SECONDS = 30


def keep_small() -> None:
    """Call it before other threads start.

    glibc gives them up to eight arenas a core, though Python's seldom allocate at the same time.
    """
    # Other C libraries have neither the functions nor the habit.
    with contextlib.suppress(AttributeError):
        libc = ctypes.CDLL(None)
        trim = libc.malloc_trim
        libc.mallopt(_M_ARENA_MAX, 1)

        def trim_forever() -> None:
            while True:
                trim(0)
                time.sleep(_TRIM_SECONDS)

        threads.start(trim_forever)
