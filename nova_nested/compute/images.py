"""Sending images to a host, which so needs no token of its own."""

import collections
import contextlib
import functools
import hashlib
import threading
import weakref
from collections.abc import Callable
from concurrent import futures
from typing import IO, Any

from nova import exception, objects
from nova.image import glance
from oslo_utils import units

from nova_nested.cloud import parcels
from nova_nested.compute import channel as channels
from nova_nested.compute import disks, spool
from nova_nested.compute import link as links
from nova_nested.compute.shared import Shared
from nova_nested.protocol import messages, wire
from nova_nested.sandbox import exports
from nova_nested.sandbox import images as inspection

_CHUNKS_IN_FLIGHT = 4
_DISK_FORMATS: dict[str, Any] = {"raw": "raw", "ami": "raw", "qcow2": "qcow2"}


class ImageSender:
    def __init__(self, shared: Shared, link: links.Link, host_project: str) -> None:
        self._shared = shared
        self._link = link
        self._options = shared.conf.compute
        self._host_project = host_project
        self._glance = glance.API()
        self._guard = threading.Lock()
        self._locks: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()

    def root(self, context: Any, instance: Any, meta: Any, runtime: str) -> messages.Image:
        """Make sure that the host has the image of a server's disk."""
        if "size" not in meta:
            # An evacuation brings only what the server remembers of its image.
            meta = objects.ImageMeta.from_image_ref(context, self._glance, instance.image_ref)
        is_shelved = instance.system_metadata.get("shelved_image_id") == meta.id
        limit_gb = spool.largest_copy_gb(instance) if is_shelved else instance.flavor.root_gb
        if limit_gb and meta.size > limit_gb * units.Gi:
            raise exception.FlavorDiskSmallerThanImage(
                flavor_size=limit_gb * units.Gi, image_size=meta.size
            )
        image = _named(f"{meta.id} {meta.checksum}", _format(meta, runtime), keep=not is_shelved)
        fetch = functools.partial(self._download, context, instance, meta.id)
        return self._send(image, meta.id, runtime, limit_gb, fetch)

    def moved_root(self, instance: Any, moved: disks.MovedDisk, runtime: str) -> messages.Image:
        image_id = moved.image_id
        image = _named(image_id, "blocks" if moved.as_blocks else spool.FORMATS[runtime], False)
        fetch = functools.partial(parcels.fetch, self._shared.cloud, image_id)
        return self._send(image, image_id, runtime, spool.largest_copy_gb(instance), fetch)

    def abort(self, image: messages.Image) -> None:
        if self._link.channel:
            with contextlib.suppress(links.HostUnreachable, links.HostFailed):
                self._link.tell(messages.AbortImage(image))

    def boot_files(
        self, context: Any, instance: Any, rescue_image_id: str | None = None
    ) -> dict[str, messages.Image]:
        """A VM's kernel and ramdisk, by those names, where it has them."""
        ids = {"kernel": instance.kernel_id, "ramdisk": instance.ramdisk_id}
        if rescue_image_id:
            properties = self._glance.get(context, rescue_image_id)["properties"]
            ids = {use: properties.get(f"{use}_id") for use in ids}
        provided = {}
        for use, image_id in ids.items():
            if image_id and image_id != "nokernel":
                meta = objects.ImageMeta.from_image_ref(context, self._glance, image_id)
                if meta.size > units.Gi:
                    raise exception.ImageUnacceptable(
                        image_id=image_id, reason=f"a {use} may have 1 GiB. Use a smaller one."
                    )
                fetch = functools.partial(self._download, context, instance, image_id)
                image = _named(f"{image_id} {meta.checksum}", use)
                provided[use] = self._send(image, image_id, "vm", 1, fetch)
        return provided

    def _send(
        self,
        image: messages.Image,
        image_id: str,
        runtime: str,
        limit_gb: int,
        fetch: Callable[[IO[bytes]], None],
    ) -> messages.Image:
        with self._guard:
            # Concurrent creates fetch an image once.
            lock = self._locks.setdefault(image.key, threading.Lock())
        with lock:
            answer: messages.Message = self._link.ask(
                messages.BeginImage(image), messages.ImageWanted, messages.Done
            )
            if isinstance(answer, messages.Done):
                return image
            try:
                # Whole and at Glance's pace, so that a slow host ties up nothing of Glance's.
                with spool.file(self._host_project, self._options) as file:
                    fetch(file)
                    inspection.check(file, image.format)
                    file.seek(0)
                    digest = self._stream(image, file)
                commit = messages.CommitImage(image, digest, runtime, limit_gb)
                self._link.tell(commit, self._options.build_timeout)
            except Exception as error:
                self.abort(image)
                if isinstance(error, inspection.Unusable):
                    raise exception.ImageUnacceptable(
                        image_id=image_id, reason=f"{error}."
                    ) from None
                raise
        return image

    def _download(self, context: Any, instance: Any, image_id: str, file: IO[bytes]) -> None:
        """The token is the user's own, so Glance decides what they may download."""
        if reason := exports.refusal(
            self._glance.get(context, image_id),
            self._options.barred_image_properties,
            instance.project_id,
            context.project_id,
        ):
            raise inspection.Unusable(reason)
        self._glance.download(context, image_id, file, trusted_certs=instance.trusted_certs)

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


def _named(identity: str, image_format: Any, keep: bool = True) -> messages.Image:
    key = hashlib.sha256(f"{identity} {image_format}".encode()).hexdigest()
    return messages.Image(key, image_format, keep)


def _format(image_meta: Any, runtime: str) -> Any:
    if runtime == "container":
        return "rootfs"
    if image_meta.disk_format not in _DISK_FORMATS:
        raise exception.ImageUnacceptable(
            image_id=image_meta.id,
            reason=f"delegated hosts do not boot {image_meta.disk_format}. Upload qcow2 or raw.",
        )
    return _DISK_FORMATS[image_meta.disk_format]
