"""Sending images from Glance to a host, which so needs no token of its own."""

import collections
import contextlib
import functools
import hashlib
import tempfile
import threading
import weakref
from collections.abc import Iterator
from concurrent import futures
from typing import IO, Any

import nova.conf
from nova import exception, objects
from nova.image import glance
from oslo_utils import units

from nova_nested.compute import channel as channels
from nova_nested.compute import link as links
from nova_nested.protocol import messages, wire
from nova_nested.sandbox import exports
from nova_nested.sandbox import images as inspection

CONF = nova.conf.CONF

_CHUNKS_IN_FLIGHT = 4
_DISK_FORMATS: dict[str, Any] = {"raw": "raw", "ami": "raw", "qcow2": "qcow2"}


class ImageSender:
    def __init__(self, link: links.Link, options: Any, host_project: str) -> None:
        self._link = link
        self._options = options
        self._turn = _turns(host_project, options.transfers_per_project)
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
            with self._turn, self._fetched(context, instance, image_id, image) as file:
                digest = self._stream(image, file)
            commit = messages.CommitImage(image, digest, runtime, instance.flavor.root_gb)
            self._link.tell(commit, self._options.build_timeout)
        except Exception as error:
            if self._link.channel:
                with contextlib.suppress(links.HostUnreachable, links.HostFailed):
                    self._link.tell(messages.AbortImage(image))
            if isinstance(error, inspection.Unusable):
                raise exception.ImageUnacceptable(image_id=image_id, reason=f"{error}.") from None
            raise

    @contextlib.contextmanager
    def _fetched(
        self, context: Any, instance: Any, image_id: str, image: messages.Image
    ) -> Iterator[IO[bytes]]:
        """Whole and at Glance's pace, so that a slow host ties up nothing of Glance's.

        The token is the user's own, so Glance decides what they may download.
        """
        if reason := exports.refusal(
            self._glance.get(context, image_id),
            self._options.barred_image_properties,
            instance.project_id,
            context.project_id,
        ):
            raise inspection.Unusable(reason)
        with tempfile.TemporaryFile(dir=CONF.tempdir) as file:
            self._glance.download(context, image_id, file, trusted_certs=instance.trusted_certs)
            inspection.check(file, image.format)
            file.seek(0)
            yield file

    def _stream(self, image: messages.Image, file: IO[bytes]) -> str:
        digest, offset = hashlib.sha256(), 0
        in_flight: collections.deque[futures.Future[messages.Result]] = collections.deque()
        try:
            while data := file.read(wire.IMAGE_CHUNK_BYTES):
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


@functools.cache
def _turns(project_id: str, at_once: int) -> threading.Semaphore:
    """Bounds the disk that one project's hosts can tie up by taking their time."""
    return threading.Semaphore(at_once)


def _format(image_meta: Any, runtime: str) -> Any:
    if runtime == "container":
        return "tar"
    if image_meta.disk_format not in _DISK_FORMATS:
        raise exception.ImageUnacceptable(
            image_id=image_meta.id,
            reason=f"delegated hosts do not boot {image_meta.disk_format}. Upload qcow2 or raw.",
        )
    return _DISK_FORMATS[image_meta.disk_format]
