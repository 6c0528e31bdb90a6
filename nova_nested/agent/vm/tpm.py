"""A VM's TPM: swtpm, under the VM's own user ID, with its state in one file."""

import contextlib
import os
import signal
import socket
import struct
from pathlib import Path
from typing import IO

from nova_nested.agent.errors import AgentError
from nova_nested.agent.state.server import Places
from nova_nested.agent.system import commands, distribution, trials
from nova_nested.agent.vm import apparmor
from nova_nested.common.process import Process
from nova_nested.protocol.hardware import Tpm

STATE = "tpm"
_END_SECONDS = _TRIAL_SECONDS = 30
_NOBODY = 65534
# It says so of each new state.
_NO_ERROR = "swtpm: Formatting "
# On the control channel: CMD_INIT with no flags, and the answer that it has worked.
_SWITCH_ON, _SUCCESS = struct.pack(">II", 2, 0), bytes(4)


def start(tpm: Tpm, places: Places, owner: int, output: IO[bytes]) -> socket.socket:
    """Return QEMU's end of its control channel. swtpm writes its errors to `output`."""
    swtpm, channel = _start(tpm.version, places.folder / STATE, owner, output)
    swtpm.remember(_process_file(places))
    return channel


def stop(places: Places) -> None:
    if process := Process.recall(_process_file(places)):
        process.send(signal.SIGKILL)
        process.wait(_END_SECONDS)


def complaint(output: IO[bytes]) -> str:
    """swtpm's first error, since the later ones follow from it. Empty if it has had none."""
    lines = commands.last_words(output).splitlines()
    return next((each for each in lines if each and not each.startswith(_NO_ERROR)), "")


def problems() -> list[str]:
    if found := distribution.missing("swtpm"):
        return found
    if failure := _STARTING.failure("swtpm"):
        return [
            f"swtpm does not start ({failure}). It has to be 0.7 or later. "
            "If it is, look for a denial in the kernel's log."
        ]
    return []


def _start(
    version: str, file: Path, owner: int, output: IO[bytes]
) -> tuple[Process, socket.socket]:
    file.touch(0o600)
    os.chown(file, owner, owner)
    confined = [*commands.unprivileged(owner), *apparmor.confine_swtpm()]
    ours, theirs = socket.socketpair()
    with theirs, file.open("rb") as state:
        swtpm = commands.start(
            [
                *(*confined, "swtpm", "socket", *["--tpm2"] * (version == "2.0")),
                *("--tpmstate", f"backend-uri=file:///proc/self/fd/{state.fileno()}"),
                *("--ctrl", f"type=unixio,clientfd={theirs.fileno()}", "--terminate"),
            ],
            files=[state.fileno(), theirs.fileno()],
            output=output,
        )
    return swtpm, ours


def _switch_one_on() -> None:
    """Start a TPM as QEMU does. Only then does swtpm open its state."""
    with trials.folder() as folder, commands.output_file() as output:
        swtpm, channel = _start("2.0", Path(folder, STATE), _NOBODY, output)
        answer = b""
        with channel, contextlib.suppress(OSError):
            channel.settimeout(_TRIAL_SECONDS)
            channel.sendall(_SWITCH_ON)
            answer = channel.recv(len(_SUCCESS))
        swtpm.send(signal.SIGKILL)
        swtpm.wait(_END_SECONDS)
        if answer != _SUCCESS:
            raise AgentError(complaint(output) or "it gave no answer")


def _process_file(places: Places) -> Path:
    return places.run_folder / "swtpm"


_STARTING = trials.Trial(_switch_one_on)
