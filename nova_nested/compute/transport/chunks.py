"""Files over the link, a call for each chunk, for a host that has no streams."""

import collections
import hashlib
from concurrent import futures
from typing import IO

from nova_nested.compute.exceptions import ChannelClosed, DiskRefused, HostUnreachable
from nova_nested.compute.transport.link import Link
from nova_nested.protocol import messages, wire
from nova_nested.sandbox.conversation import Result

_SENT_AT_ONCE = 4
# Together they stay within what the gateway lets a host send in a burst.
_ASKED_AT_ONCE = 6


def send_image(link: Link, image: messages.Image, file: IO[bytes]) -> str:
    """Return its hash."""
    digest, offset = hashlib.sha256(), file.seek(0)
    in_flight: collections.deque[futures.Future[Result]] = collections.deque()
    try:
        while data := file.read(wire.IMAGE_CHUNK_BYTES):
            in_flight.append(link.submit(messages.ImageChunk(image, offset, data)))
            digest.update(data)
            offset += len(data)
            if len(in_flight) >= _SENT_AT_ONCE:
                link.collect(in_flight.popleft(), messages.Done)
        for answer in in_flight:
            link.collect(answer, messages.Done)
    except ChannelClosed:
        raise HostUnreachable(why="lost its connection during the image") from None
    return digest.hexdigest()


def receive_export(link: Link, server_id: str, size: int, file: IO[bytes]) -> None:
    in_flight: collections.deque[futures.Future[Result]] = collections.deque()

    def take() -> None:
        data = link.collect(in_flight.popleft(), messages.ExportChunk).data
        if len(data) != min(messages.EXPORT_CHUNK_BYTES, size - file.tell()):
            raise DiskRefused(reason="it is not of the size that was announced")
        file.write(data)

    try:
        for offset in range(0, size, messages.EXPORT_CHUNK_BYTES):
            in_flight.append(link.submit(messages.ReadExport(server_id, offset)))
            if len(in_flight) >= _ASKED_AT_ONCE:
                take()
        while in_flight:
            take()
    except ChannelClosed:
        raise HostUnreachable(why="lost its connection while it sent a disk") from None
