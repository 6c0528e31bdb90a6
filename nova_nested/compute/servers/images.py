"""Sending images to a host, which so needs no token of its own."""

import contextlib
import dataclasses
import hashlib
import os
import socket
import threading
import weakref
from typing import IO, Any

from nova import exception, objects
from nova.image import glance
from oslo_log import log
from oslo_utils import units

from nova_nested.cloud import glance as image_service
from nova_nested.common import threads, workloads
from nova_nested.common.exceptions import Unusable
from nova_nested.compute.exceptions import ChannelClosed, HostError, HostUnreachable, ImageUnusable
from nova_nested.compute.host import resuming
from nova_nested.compute.host.context import HostContext
from nova_nested.compute.servers import spool
from nova_nested.protocol import extents, messages
from nova_nested.sandbox import disks, image_access, images, tickets

LOG = log.getLogger(__name__)

_DISK_FORMATS: dict[str, Any] = {"raw": "raw", "ami": "raw", "qcow2": "qcow2"}
# The root of a VM that has no image below its disk.
BLANK = messages.Image("blank", "blank", keep=False)
_MOST_GB = {"kernel": 1, "ramdisk": 1, "iso": 16}


class ImageSender:
    """Makes sure that one host has the images that its servers need."""

    def __init__(self, host: HostContext) -> None:
        self._host, self._link = host, host.link
        self._options = host.shared.conf.compute
        self._glance = glance.API()
        self._guard = threading.Lock()
        self._locks: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()

    def root(self, context: Any, instance: Any, meta: Any, runtime: str) -> messages.Image:
        """The image of a server's disk."""
        if "size" not in meta:
            # An evacuation brings only what the server remembers of its image.
            meta = objects.ImageMeta.from_image_ref(context, self._glance, instance.image_ref)
        if runtime == "vm" and meta.disk_format == "iso":
            return BLANK
        is_shelved = instance.system_metadata.get("shelved_image_id") == meta.id
        flavor = instance.flavor
        own_gb = workloads.root_gb(flavor, runtime)
        limit_gb = disks.largest_copy_gb(flavor, runtime) if is_shelved else own_gb
        if limit_gb and meta.size > limit_gb * units.Gi:
            raise exception.FlavorDiskSmallerThanImage(
                flavor_size=limit_gb * units.Gi, image_size=meta.size
            )
        image = named(f"{meta.id} {meta.checksum}", _format(meta, runtime), keep=not is_shelved)
        return self.send(context, instance, image, meta.id, runtime, limit_gb)

    def abort(self, image: messages.Image) -> None:
        if self._link.connection.channel:
            with contextlib.suppress(HostError):
                self._link.tell(messages.AbortImage(image))

    def boot_files(
        self, context: Any, instance: Any, rescue_image_id: str | None = None
    ) -> dict[str, messages.Image]:
        """A VM's kernel, ramdisk and cdrom, by those names, where it has them."""
        ids = boot_file_ids(instance)
        if rescue_image_id:
            rescue = self._glance.get(context, rescue_image_id)
            ids = {use: rescue["properties"].get(f"{use}_id") for use in ("kernel", "ramdisk")}
            ids |= {"cdrom": rescue_image_id} if rescue["disk_format"] == "iso" else {}
        provided = {}
        for use, image_id in ids.items():
            if image_id and image_id != "nokernel":
                meta = objects.ImageMeta.from_image_ref(context, self._glance, image_id)
                kind = format_for(use)
                if meta.size > _MOST_GB[kind] * units.Gi:
                    reason = f"a {use} may have {_MOST_GB[kind]} GiB at most. Use a smaller one."
                    raise exception.ImageUnacceptable(image_id=image_id, reason=reason)
                image = named(f"{image_id} {meta.checksum}", kind)
                provided[use] = self.send(context, instance, image, image_id, "vm", 1)
        return provided

    def send(
        self,
        context: Any,
        instance: Any,
        image: messages.Image,
        image_id: str,
        runtime: str,
        limit_gb: int,
    ) -> messages.Image:
        """Send an image from Glance, unless the host has it."""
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
                with spool.file(self._host) as file:
                    LOG.debug("Fetching image %s for %s", image_id, self._host.name)
                    self._download(context, instance, image_id, file)
                    images.check(file, image.format)
                    self._stream(instance.uuid, image, runtime, limit_gb, file)
            except Exception as error:
                self.abort(image)
                if isinstance(error, Unusable):
                    raise ImageUnusable(reason=f"{error}.") from None
                raise
        return image

    def _download(self, context: Any, instance: Any, image_id: str, file: IO[bytes]) -> None:
        """Download with the caller's own token, so that Glance decides what they may have."""

        def is_known_to_project() -> bool:
            cloud, zone_id = self._host.shared.cloud, self._host.record.zone_id
            if image_id in image_access.delivered(instance, zone_id):
                return True
            return image_service.is_shared_with(cloud, image_id, instance.project_id)

        if reason := image_access.refusal(
            self._glance.get(context, image_id),
            self._options.barred_image_properties,
            instance.project_id,
            context.project_id,
            is_known_to_project,
        ):
            raise Unusable(reason)
        self._glance.download(context, image_id, file, trusted_certs=instance.trusted_certs)

    def _stream(
        self, server_id: str, image: messages.Image, runtime: str, limit_gb: int, file: IO[bytes]
    ) -> None:
        file.flush()
        host, size = self._host, os.fstat(file.fileno()).st_size
        whole = tickets.Terms.of(host.record, tickets.Purpose.IMAGE, server_id, size)

        def send_from(start: int | None) -> None:
            terms = dataclasses.replace(whole, size=size - (start or 0))
            with host.shared.streams.to_host(terms) as (ticket, stream):
                request = messages.ReceiveImage(image, ticket, size, runtime, limit_gb, start)
                self._deliver(request, file, stream)

        if resuming.is_possible(host.record):
            resuming.carry(host, whole, lambda: resuming.arrived_at(host, image), send_from)
        else:
            send_from(None)

    def _deliver(
        self, request: messages.ReceiveImage, file: IO[bytes], stream: socket.socket
    ) -> None:
        sender = threads.start(_feed, file, stream, request.start)
        try:
            answer = self._link.submit(request)
            # The host has its time for unpacking once the stream is over, whichever way.
            answer.add_done_callback(lambda _: _stop(stream))
            sender.join()
            self._link.collect(answer, messages.Done, extra_time=self._options.build_timeout)
        except ChannelClosed:
            raise HostUnreachable(why="lost its connection during the image") from None
        finally:
            _stop(stream)
            sender.join()


def _feed(file: IO[bytes], stream: socket.socket, start: int | None) -> None:
    """Send a file down its stream. The host's answer tells whether that worked."""
    with contextlib.suppress(OSError, extents.BrokenTransfer):
        extents.send(file, stream, start)
    _stop(stream)


def _stop(stream: socket.socket) -> None:
    with contextlib.suppress(OSError):
        stream.shutdown(socket.SHUT_WR)


def boot_file_ids(instance: Any) -> dict[str, str]:
    """The IDs of a server's boot files, by use. A VM made from an ISO keeps it in its drive."""
    noted = instance.system_metadata
    is_of_iso = instance.image_ref and noted.get("image_disk_format") == "iso"
    iso = noted.get("image_base_image_ref") if is_of_iso else None
    ids = {"kernel": instance.kernel_id, "ramdisk": instance.ramdisk_id, "cdrom": iso}
    return {use: each for use, each in ids.items() if each and each != "nokernel"}


def format_for(use: str) -> str:
    return "iso" if use == "cdrom" else use


def named(identity: str, image_format: Any, keep: bool = True) -> messages.Image:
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
