"""The features that a host needs for a container image, judged by how the image starts."""

import bz2
import contextlib
import lzma
import re
import zlib

from nova_nested.protocol import features
from nova_nested.protocol.features import Feature

# A block of bzip2 gives nothing until it is whole.
HEAD_BYTES = 1024 * 1024
_TAR_BYTES, _TAR_BLOCK = 16 * 1024, 512
_XZ_MEMORY = 128 * 1024 * 1024
# The start of a tar header that names what only Docker's and OCI's archives have at their top.
_OF_LAYERS = re.compile(
    rb"(\./)?((oci-layout|manifest\.json)\0|blobs/sha256/|[0-9a-f]{64}(/|\.json\0|\.tar\0))"
)


def needs(head: bytes) -> frozenset[Feature]:
    """What an image needs. Only its host sees layers that lie under zstd, or late in an archive."""
    outer = features.to_open(head)
    tar = _start_of_tar(head, outer)
    has_layers = any(_OF_LAYERS.match(tar, at) for at in range(0, len(tar), _TAR_BLOCK))
    return frozenset(filter(None, (outer, Feature.OCI_IMAGES if has_layers else None)))


def _start_of_tar(head: bytes, outer: Feature | None) -> bytes:
    with contextlib.suppress(OSError, zlib.error, lzma.LZMAError):
        if outer is Feature.XZ_IMAGES:
            return lzma.LZMADecompressor(memlimit=_XZ_MEMORY).decompress(head, _TAR_BYTES)
        if outer is Feature.BZIP2_IMAGES:
            return bz2.BZ2Decompressor().decompress(head, _TAR_BYTES)
        if head.startswith(b"\x1f\x8b"):
            return zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(head, _TAR_BYTES)
    return b"" if outer else head[:_TAR_BYTES]
