"""Talking to qemu-guest-agent in a VM. The guest decides what comes back, and when."""

import base64
import contextlib
import json
import secrets
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nova_nested.agent.errors import AgentError
from nova_nested.agent.state.server import Places

_GREETING_SECONDS, _SECONDS = 10, 40
_MOST_BYTES = 64 * 1024
# No JSON has this byte, so each side drops at it what an earlier conversation has left.
_RESET = b"\xff"


def socket_file(places: Places) -> Path:
    return places.run_folder / "guest-agent"


def freeze(places: Places) -> None:
    if _execute(places, "guest-fsfreeze-status") != "frozen":
        try:
            _execute(places, "guest-fsfreeze-freeze")
        except AgentError:
            # It may yet finish.
            with contextlib.suppress(AgentError):
                thaw(places)
            raise


def thaw(places: Places) -> None:
    _execute(places, "guest-fsfreeze-thaw")


def set_password(places: Places, user: str, password: str) -> None:
    encoded = base64.b64encode(password.encode()).decode()
    _execute(places, "guest-set-user-password", username=user, password=encoded, crypted=False)


def _execute(places: Places, command: str, **arguments: Any) -> Any:
    mark = secrets.randbits(31)
    try:
        with socket.socket(socket.AF_UNIX) as channel:
            channel.settimeout(_GREETING_SECONDS)
            channel.connect(str(socket_file(places)))
            channel.sendall(_RESET + _encoded("guest-sync-delimited", {"id": mark}))
            next(a for a in _answers(channel, _GREETING_SECONDS) if a.get("return") == mark)
            channel.sendall(_encoded(command, arguments))
            answer = next(_answers(channel, _SECONDS))
    except (OSError, StopIteration):
        raise AgentError(
            "The guest agent does not answer. Run qemu-guest-agent in the guest."
        ) from None
    if "return" not in answer:
        raise AgentError(f"The guest agent refuses: {str(answer.get('error'))[-150:]}")
    return answer["return"]


def _encoded(command: str, arguments: Any) -> bytes:
    return json.dumps({"execute": command, "arguments": arguments}).encode() + b"\n"


def _answers(channel: socket.socket, seconds: float) -> Iterator[dict[str, Any]]:
    deadline, left, pending = time.monotonic() + seconds, _MOST_BYTES, b""
    while left and (patience := deadline - time.monotonic()) > 0:
        channel.settimeout(patience)
        if not (more := channel.recv(left)):
            return
        left -= len(more)
        *lines, pending = (pending + more).split(b"\n")
        for line in lines:
            with contextlib.suppress(ValueError, RecursionError):
                if isinstance(answer := json.loads(line.rpartition(_RESET)[2]), dict):
                    yield answer
