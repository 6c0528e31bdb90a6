"""The end of a server's log as text, within limits that no host can stretch."""

import contextlib
import threading
import time

from openstack import exceptions

from nova_nested.client import streams
from nova_nested.common import pump

MOST_BYTES = 1024**2


def read(open_stream: streams.Open, lines: int, timestamps: bool, seconds: float) -> str:
    """Read the last lines, and keep at most their last MOST_BYTES."""
    kept = bytearray()
    with open_stream() as stream, contextlib.ExitStack() as cleanup:
        deadline, timer = time.monotonic() + seconds, threading.Timer(seconds, pump.cut, [stream])
        timer.start()
        cleanup.callback(timer.cancel)
        try:
            for chunk in streams.read_log(lambda: stream, tail=lines, timestamps=timestamps):
                kept += chunk
                del kept[:-MOST_BYTES]
        except exceptions.SDKException:
            if time.monotonic() < deadline:
                raise
            raise exceptions.ResourceTimeout(
                f"The host has not sent the log within {seconds:g} seconds. Ask for fewer lines."
            ) from None
    return kept.decode(errors="replace")
