"""The user's end of a server's streams: dialling one, and reading a log or copying files on it."""

import base64
import contextlib
import functools
import json
import os
import socket
import ssl
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from openstack import exceptions

from nova_nested.common import file_trees, pump
from nova_nested.protocol import dialing
from nova_nested.protocol.exec_frames import Channel, Kind

Open = Callable[[], socket.socket]
_LONGEST_PATH = 4095


class _Interrupted(Exception):
    """The server has answered before the end of a copy, which it does only to refuse it."""


def dial(ticket: Mapping[str, Any]) -> socket.socket:
    """Open the stream that the API has given a ticket for."""
    url, tls = ticket["gateway_url"], ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(cadata=ticket["authorities"])
    is_direct = urllib.request.proxy_bypass(urllib.parse.urlsplit(url).netloc)
    through = None if is_direct else urllib.request.getproxies().get("https")
    try:
        secret = base64.b64decode(ticket["secret"])
        connect = functools.partial(dialing.connect, url, through)
        stream = pump.in_the_clear(dialing.dial(url, tls, ticket["home"], secret, connect))
    except ConnectionError as error:
        raise exceptions.SDKException(
            f"Cannot reach the gateway at {url} ({error}). Check your firewall and https_proxy."
        ) from None
    # A log may be silent for longer than a program's default timeout.
    stream.settimeout(None)
    return stream


def read_log(open_stream: Open, **wanted: object) -> Iterator[bytes]:
    with open_stream() as stream:
        for kind, data in _started(stream, wanted):
            if kind == Kind.STDOUT:
                yield data
            elif kind == Kind.EXIT:
                return
            elif kind == Kind.FAILURE:
                raise exceptions.SDKException(file_trees.printable(data))
    raise exceptions.SDKException(
        "The connection ended before the log did. Check the server, and ask again."
    )


def download(
    open_stream: Open, source: str, target: str, follow_link: bool, keep_owners: bool
) -> list[str]:
    with _copying(open_stream, source, target) as stream:
        frames = iter(_started(stream, {"source": source, "follow_link": follow_link}))
        receiver = file_trees.Receiver(frames, keep_owners, is_trusted=False)
        receiver.receive(target, file_trees.name_of(source))
        return receiver.skipped


def upload(
    open_stream: Open, source: str, target: str, follow_link: bool, keep_owners: bool
) -> list[str]:
    skipped: list[str] = []

    def send(kind: Kind, data: bytes) -> None:
        if kind == Kind.SKIPPED:
            file_trees.note_skipped(skipped, data)
            return
        with contextlib.suppress(BlockingIOError):
            stream.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
            raise _Interrupted
        channel.send(kind, data)

    with _copying(open_stream, source, target) as stream:
        wanted = {"target": target, "name": file_trees.name_of(source), "keep_owners": keep_owners}
        frames = iter(channel := _started(stream, wanted))
        file_trees.expect(frames, Kind.READY)
        try:
            file_trees.Sender(send).send(source, follow_link)
        except _Interrupted:
            # No kind is right, so this raises the server's reason.
            file_trees.expect(frames)
        file_trees.expect(frames, Kind.EXIT)
    return skipped


@contextlib.contextmanager
def _copying(open_stream: Open, *paths: str) -> Iterator[socket.socket]:
    if os.open not in os.supports_dir_fd:
        raise exceptions.SDKException("Copying files needs Linux or macOS. On Windows, use WSL.")
    if not all(0 < len(os.fsencode(each)) <= _LONGEST_PATH and "\0" not in each for each in paths):
        raise exceptions.SDKException(f"Give paths of 1 to {_LONGEST_PATH} bytes, without a NUL.")
    try:
        with open_stream() as stream:
            yield stream
    except file_trees.CopyFailed as error:
        raise exceptions.SDKException(str(error)) from None


def _started(stream: socket.socket, wanted: Mapping[str, object]) -> Channel:
    channel = Channel(stream)
    # A stream that was refused still holds the reason.
    with contextlib.suppress(OSError):
        channel.send(Kind.START, json.dumps(wanted).encode())
    return channel
