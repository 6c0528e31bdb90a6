"""The process that reads one host's frames. It has no privilege, and only that host's taps.

Its standard input is a socket to the service, which sends a header of `tunnel_frames` for each
change, with the tap's descriptor. Each PING is answered with the counts.
"""

import dataclasses
import json
import os
import pwd
import socket
import ssl
import sys
import time
from typing import NoReturn

from nova_nested.protocol import dialing
from nova_nested.protocol.tunnel_frames import HEADER, Kind
from nova_nested.tunnel.tunnel_end import Counts, TunnelEnd

_SETTINGS_BYTES = 64 * 1024
# A service that cannot read the database does not know which ports the host has lost.
_STALE_SECONDS = 60


def carry(stream: socket.socket, service: socket.socket, bytes_per_second: float) -> None:
    """Carry frames until the service ends or falls silent. Raises OSError if the stream ends."""
    end = TunnelEnd(stream, _refuse, bytes_per_second)
    told_at = time.monotonic()
    while (now := time.monotonic()) < told_at + _STALE_SECONDS:
        if not end.step(_STALE_SECONDS, service):
            continue
        order, descriptors, *_ = socket.recv_fds(service, HEADER.size, 1)
        if not order:
            return
        kind, port, _ = HEADER.unpack(order)
        if kind == Kind.PING:
            service.send(json.dumps(dataclasses.asdict(end.counts)).encode())
            end.counts, told_at = Counts(), now
            continue
        end.add(port, *descriptors) if kind == Kind.ADD else end.remove(port)
        end.notify(Kind(kind), port)


def _refuse(kind: int, port: bytes) -> NoReturn:
    raise ConnectionAbortedError(f"it sent a header of kind {kind}")


def main() -> None:
    service = socket.socket(fileno=sys.stdin.fileno())
    given = json.loads(service.recv(_SETTINGS_BYTES))
    tls = ssl.create_default_context(cadata=given["authorities"])
    try:
        secret = bytes.fromhex(given["secret"])
        url = f"//{given['address']}" if given["address"] else given["url"]
        stream = dialing.dial(
            given["url"], tls, given["home"], secret, lambda: dialing.connect(url)
        )
        # The gateway has sent only its welcome so far.
        user = pwd.getpwnam(given["user"])
        os.setgroups([])
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)
        carry(stream, service, given["bytes_per_second"])
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
