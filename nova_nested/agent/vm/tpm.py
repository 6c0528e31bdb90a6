"""A VM's TPM: swtpm, under the VM's own user ID, with its state in one file."""

import os
import signal
import socket
from collections.abc import Sequence
from pathlib import Path

from nova_nested.agent.state.server import Places
from nova_nested.agent.system import commands
from nova_nested.agent.system.process import Process
from nova_nested.protocol.hardware import Tpm

STATE = "tpm"
_END_SECONDS = 30


def start(tpm: Tpm, places: Places, owner: int, unprivileged: Sequence[str]) -> socket.socket:
    """Return QEMU's end of its control channel."""
    (places.folder / STATE).touch(0o600)
    os.chown(places.folder / STATE, owner, owner)
    ours, theirs = socket.socketpair()
    with theirs, (places.folder / STATE).open("rb") as state:
        swtpm = commands.start(
            [
                *(*unprivileged, "swtpm", "socket", *["--tpm2"] * (tpm.version == "2.0")),
                *("--tpmstate", f"backend-uri=file:///proc/self/fd/{state.fileno()}"),
                *("--ctrl", f"type=unixio,clientfd={theirs.fileno()}", "--terminate"),
            ],
            files=[state.fileno(), theirs.fileno()],
        )
    swtpm.remember(_process_file(places))
    return ours


def stop(places: Places) -> None:
    if process := Process.recall(_process_file(places)):
        process.send(signal.SIGKILL)
        process.wait(_END_SECONDS)


def _process_file(places: Places) -> Path:
    return places.run_folder / "swtpm"
