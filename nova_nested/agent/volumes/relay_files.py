"""The files by which the agent and a volume's relay speak, so that either can be away."""

import contextlib
import socket
import time
from pathlib import Path

import msgspec

from nova_nested.common import files
from nova_nested.protocol import messages


class RelayFiles:
    """One volume's files, in the run folder. A relay may be of an earlier release."""

    def __init__(self, socket_path: Path) -> None:
        self.socket = socket_path
        self.process, self.ticket, self.wakeup, self.size = (
            socket_path.with_suffix(each) for each in (".process", ".ticket", ".wakeup", ".size")
        )
        # Each holds a monotonic time: since when the client has had no stream, or no answer on it.
        self.waiting = socket_path.with_suffix(".waiting")
        self.unanswered = socket_path.with_suffix(".unanswered")

    def give(self, ticket: messages.Ticket) -> None:
        files.write_atomically(self.ticket, msgspec.json.encode(ticket))
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as out, contextlib.suppress(OSError):
            out.sendto(b"!", socket.MSG_DONTWAIT, str(self.wakeup))

    def given(self) -> messages.Ticket | None:
        with contextlib.suppress(FileNotFoundError):
            return msgspec.json.decode(self.ticket.read_bytes(), type=messages.Ticket)
        return None

    def mark(self, file: Path, seconds_ago: float = 0) -> None:
        """Write one of the two times, unless it is there."""
        with contextlib.suppress(OSError), file.open("x") as new:
            new.write(str(time.monotonic() - seconds_ago))

    def seconds_in(self, file: Path) -> float:
        with contextlib.suppress(FileNotFoundError, ValueError):
            return time.monotonic() - float(file.read_text())
        return 0

    def remove(self) -> None:
        marks = (self.waiting, self.unanswered)
        for each in (self.socket, self.process, self.ticket, self.wakeup, self.size, *marks):
            each.unlink(missing_ok=True)
