"""Streaming images from Glance to a host, which so needs no token of its own."""

import collections
import contextlib
import hashlib
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from concurrent import futures
from typing import Any

import nova.conf
from nova import exception, objects
from nova.image import glance
from oslo_utils import units

from nova_nested.compute import channel as channels
from nova_nested.compute import link as links
from nova_nested.protocol import messages, wire
from nova_nested.sandbox import images as inspection

CONF = nova.conf.CONF

_CHUNKS_IN_FLIGHT = 4
_DISK_FORMATS: dict[str, Any] = {"raw": "raw", "ami": "raw", "qcow2": "qcow2"}


class ImageSender:
    def __init__(self, link: links.Link, unpack_timeout: float) -> None:
        self._link = link
        self._unpack_timeout = unpack_timeout
        self._glance = glance.API()
        self._guard = threading.Lock()
        self._locks: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()

    def provide(
        self, context: Any, instance: Any, image_meta: Any, runtime: str
    ) -> dict[str, messages.Image]:
        """Make sure that the host has all the server's images. Return them by their use."""
        wanted = {"image": (image_meta, _format(image_meta, runtime))}
        if runtime == "vm":
            for use, image_id in (("kernel", instance.kernel_id), ("ramdisk", instance.ramdisk_id)):
                if image_id:
                    part = objects.ImageMeta.from_image_ref(context, self._glance, image_id)
                    wanted[use] = (part, use)
        provided = {}
        for use, (meta, image_format) in wanted.items():
            if instance.flavor.root_gb and meta.size > instance.flavor.root_gb * units.Gi:
                raise exception.FlavorDiskSmallerThanImage(
                    flavor_size=instance.flavor.root_gb * units.Gi, image_size=meta.size
                )
            identity = f"{meta.id} {meta.checksum} {image_format}"
            image = messages.Image(hashlib.sha256(identity.encode()).hexdigest(), image_format)
            with self._lock_for(image):
                self._send_if_wanted(context, instance, meta.id, image, runtime)
            provided[use] = image
        return provided

    def _lock_for(self, image: messages.Image) -> Any:
        """Concurrent creates fetch an image once."""
        with self._guard:
            return self._locks.setdefault(image.key, threading.Lock())

    def _send_if_wanted(
        self, context: Any, instance: Any, image_id: str, image: messages.Image, runtime: str
    ) -> None:
        answer: messages.Message = self._link.ask(
            messages.BeginImage(image), messages.ImageWanted, messages.Done
        )
        if isinstance(answer, messages.Done):
            return
        try:
            chunks = self._download(context, image_id, instance.trusted_certs)
            digest = self._stream(image, inspection.inspected(chunks, image.format))
            commit = messages.CommitImage(image, digest, runtime, instance.flavor.root_gb)
            self._link.tell(commit, self._unpack_timeout)
        except Exception as error:
            if self._link.channel:
                with contextlib.suppress(links.HostUnreachable, links.HostFailed):
                    self._link.tell(messages.AbortImage(image))
            if isinstance(error, inspection.Unusable):
                raise exception.ImageUnacceptable(image_id=image_id, reason=f"{error}.") from None
            raise

    def _download(self, context: Any, image_id: str, trusted_certs: Any) -> Iterator[bytes]:
        """With the user's own token, so Glance decides what the project may download."""
        signed = (
            trusted_certs
            or CONF.glance.verify_glance_signatures
            or CONF.glance.enable_certificate_validation
        )
        if not signed:
            yield from self._glance.download(context, image_id)
            return
        # Nova checks a signature only by reading the image to its end.
        with tempfile.TemporaryFile() as spool:
            self._glance.download(context, image_id, data=spool, trusted_certs=trusted_certs)
            spool.seek(0)
            yield from iter(lambda: spool.read(wire.IMAGE_CHUNK_BYTES), b"")

    def _stream(self, image: messages.Image, chunks: Iterable[bytes]) -> str:
        digest, offset = hashlib.sha256(), 0
        in_flight: collections.deque[futures.Future[messages.Result]] = collections.deque()
        try:
            for data in _regrouped(chunks):
                in_flight.append(self._link.submit(messages.ImageChunk(image, offset, data)))
                digest.update(data)
                offset += len(data)
                if len(in_flight) >= _CHUNKS_IN_FLIGHT:
                    self._link.collect(in_flight.popleft(), messages.Done)
            for answer in in_flight:
                self._link.collect(answer, messages.Done)
        except channels.ChannelClosed:
            raise links.HostUnreachable(why="lost its connection during the image") from None
        return digest.hexdigest()


def _format(image_meta: Any, runtime: str) -> Any:
    if runtime == "container":
        return "tar"
    if image_meta.disk_format not in _DISK_FORMATS:
        raise exception.ImageUnacceptable(
            image_id=image_meta.id,
            reason=f"delegated hosts do not boot {image_meta.disk_format}. Upload qcow2 or raw.",
        )
    return _DISK_FORMATS[image_meta.disk_format]


def _regrouped(chunks: Iterable[bytes]) -> Iterator[bytes]:
    pending = bytearray()
    for chunk in chunks:
        pending += chunk
        while len(pending) >= wire.IMAGE_CHUNK_BYTES:
            yield bytes(pending[: wire.IMAGE_CHUNK_BYTES])
            del pending[: wire.IMAGE_CHUNK_BYTES]
    if pending:
        yield bytes(pending)
