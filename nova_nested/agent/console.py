"""A server's console log."""

import contextlib
import subprocess
import sys
from pathlib import Path

from nova_nested.agent import console_keeper
from nova_nested.agent.process import Process
from nova_nested.protocol.messages import MAX_CONSOLE_BYTES


def start_keeping(console: int, process: Process, log: Path) -> None:
    log.touch(0o600)
    arguments = map(str, (console, process.descriptor, log, MAX_CONSOLE_BYTES))
    subprocess.run(
        [sys.executable, "-I", "-S", console_keeper.__file__, *arguments],
        pass_fds=(console, process.descriptor),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
        check=True,
    )


def read(log: Path) -> bytes:
    data = b""
    for part in (log.with_name(f"{log.name}.old"), log):
        with contextlib.suppress(FileNotFoundError):
            data += part.read_bytes()
    return data[-MAX_CONSOLE_BYTES:]
