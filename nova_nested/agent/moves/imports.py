"""Images and disks on their way to this host. What has arrived of one that was cut is kept."""

import contextlib
import dataclasses
import functools
import logging
import os
import socket
import time
from collections.abc import Callable
from concurrent import futures
from pathlib import Path
from typing import IO

from nova_nested.agent.errors import AgentError
from nova_nested.agent.link import streams
from nova_nested.agent.runtime.base import Runtime
from nova_nested.agent.state.images import ImageCache
from nova_nested.agent.state.space import FreeSpace
from nova_nested.common import pump, threads
from nova_nested.common.locks import Locks
from nova_nested.protocol import extents, messages

LOG = logging.getLogger(__name__)

# For a stream that has been cut to hand back what it has received.
_ENDING_SECONDS = 5


@dataclasses.dataclass
class _Part:
    """The start of a file, which is checked up to `end`. Closing the file removes it."""

    file: IO[bytes]
    size: int
    end: int = 0
    cut_at: float = 0


class Imports:
    """Receives files into the image cache, one stream at a time for each."""

    def __init__(self, images: ImageCache, space: FreeSpace) -> None:
        self._images, self._space = images, space
        self._locked = Locks()
        # Both by the image's key. A part is here only while no stream adds to it.
        self._parts: dict[str, _Part] = {}
        self._streams: dict[str, socket.socket] = {}

    def arrived(self, image: messages.Image) -> int | None:
        """End the image's stream. Return where the next has to start, or None if it is whole."""
        self._interrupt(image)
        with self._locked(image.key):
            part = self._parts.get(image.key)
            return None if self._images.has(image) else part.end if part else 0

    def receive(
        self, request: messages.ReceiveImage, runtime: Runtime, dial: Callable[[], socket.socket]
    ) -> None:
        image = request.image
        self._interrupt(image)
        with self._locked(image.key), self._received(request, dial) as file:
            file.truncate(request.size)
            convert = functools.partial(runtime.import_image, request)
            self._images.keep(image, Path(file.name), convert)

    def abort(self, image: messages.Image) -> None:
        """Drop a server's own disk. The start of any other image may serve a later request."""
        self._interrupt(image)
        if image.keep:
            return
        if (lock := self._locked(image.key)).acquire(timeout=_ENDING_SECONDS):
            self._drop(image.key)
            lock.release()
        self._images.forget([image])

    def drop_parts(self, unused_for: float) -> None:
        for key, part in list(self._parts.items()):
            if time.monotonic() - part.cut_at >= unused_for:
                self._drop(key)

    def _received(
        self, request: messages.ReceiveImage, dial: Callable[[], socket.socket]
    ) -> IO[bytes]:
        """Return the whole file, for the caller to close."""
        is_resumable = request.start is not None
        with streams.resumable(is_resumable):
            stream = dial()
        with stream, contextlib.ExitStack() as unless_kept:
            unless_kept.enter_context((part := self._part_for(request)).file)
            try:
                self._fill(part, stream, request)
            except extents.BrokenTransfer as error:
                words = f"The disk did not arrive whole: {error}. Try again."
                if not is_resumable or not isinstance(error, extents.CutTransfer):
                    raise AgentError(words) from None
                unless_kept.pop_all()
                part.cut_at, self._parts[request.image.key] = time.monotonic(), part
                raise AgentError(words, messages.Cause.TRANSFER_CUT) from None
            unless_kept.pop_all()
        return part.file

    def _part_for(self, request: messages.ReceiveImage) -> _Part:
        part = self._parts.pop(request.image.key, None)
        if part and request.start and (part.size, part.end) == (request.size, request.start):
            LOG.info("Resuming a transfer after %d of %d bytes", part.end, part.size)
            return part
        if part:
            part.file.close()
        if request.start:
            words = "The host no longer has the part of the disk that arrived earlier. Try again."
            raise AgentError(words, messages.Cause.TRANSFER_CUT)
        return _Part(self._images.arriving(), request.size)

    def _fill(self, part: _Part, stream: socket.socket, request: messages.ReceiveImage) -> None:
        def write(data: memoryview, offset: int) -> None:
            with self._space.claim(len(data), "the rest of the image"):
                part.file.seek(offset)
                part.file.write(data)
                part.file.flush()
            part.end = offset + len(data)
            # Starts the writing to disk now, and keeps the guests' pages in the cache.
            os.posix_fadvise(part.file.fileno(), offset, len(data), os.POSIX_FADV_DONTNEED)

        self._streams[request.image.key] = stream
        try:
            with futures.ThreadPoolExecutor(1, initializer=threads.lower_priority) as thread:
                thread.submit(extents.receive, stream, request.size, write, request.start).result()
        finally:
            del self._streams[request.image.key]

    def _interrupt(self, image: messages.Image) -> None:
        if stream := self._streams.get(image.key):
            pump.cut(stream)

    def _drop(self, key: str) -> None:
        if part := self._parts.pop(key, None):
            part.file.close()
