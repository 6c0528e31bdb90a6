"""Judging an image before any of it goes to a host.

One project's image may be opened on another project's host, so images are hostile too.
"""

from typing import IO, Any

from oslo_utils.imageutils import format_inspector

from nova_nested.common.exceptions import Unusable

_HEAD_BYTES = 512
_READ_BYTES = 64 * 1024
_SQUASHFS = b"hsqs"
_COMPRESSED = (b"\x1f\x8b", b"\xfd7zXZ\x00", b"\x28\xb5\x2f\xfd", b"BZh")
_TAR_MAGIC_OFFSET = 257
# oslo.utils calls a raw disk with a partition table "gpt".
_RAW = ("raw", "gpt")


def check(file: IO[bytes], declared: str) -> None:
    if declared in ("kernel", "ramdisk"):
        return
    file.seek(0)
    head = file.read(_HEAD_BYTES)
    is_archive = head.startswith((*_COMPRESSED, _SQUASHFS)) or head.startswith(
        b"ustar", _TAR_MAGIC_OFFSET
    )
    if declared == "rootfs" and not is_archive:
        raise Unusable(
            "it is not a tar archive. Upload a root filesystem as tar, "
            "plain or under gzip, bzip2, xz or zstd, or as squashfs, or a docker or OCI archive"
        )
    if declared != "rootfs" and is_archive:
        raise Unusable(
            "it is an archive, not a disk. Set hw_vm_mode=exe on it to run it as a container, "
            "or unpack it"
        )
    # No host reads an ISO as anything but raw bytes.
    if declared not in ("rootfs", "iso"):
        _check_disk(file, declared)


def _check_disk(file: IO[bytes], declared: str) -> None:
    file.seek(0)
    chunks: Any = iter(lambda: file.read(_READ_BYTES), b"")
    inspector = format_inspector.InspectWrapper(chunks)
    try:
        for _ in inspector:
            if inspector.formats:
                break
        found = inspector.format
        name = "raw" if found is None or found.NAME in _RAW else found.NAME
        if name != declared:
            raise Unusable(f"it holds {name} but its disk format says {declared}. Upload it again")
        if found is not None and name != "raw":
            found.safety_check()
    except format_inspector.SafetyCheckFailed as error:
        raise Unusable(
            f"it fails the checks {', '.join(sorted(error.failures))}. "
            "Flatten it with qemu-img convert"
        ) from None
    except format_inspector.ImageFormatError:
        raise Unusable(f"it is not a whole {declared} disk. Upload it again") from None
