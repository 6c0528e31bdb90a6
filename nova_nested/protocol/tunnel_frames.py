"""What a tunnel's stream carries: a header, and for a frame the bytes that a tap reads or writes.

Those are a little-endian virtio header and an Ethernet frame. The other kinds have no body. Each
end pings, and gives up a stream that is silent, since a peer that vanishes closes nothing.
"""

import enum
import struct

# The kind, the port's UUID and the length of the body.
HEADER = struct.Struct("!B16sI")
MAX_BODY_BYTES = 65536 + 64
PING_SECONDS, SILENT_SECONDS = 2, 7

# Of a virtio header, the kind of segmentation and the size of a segment.
_SEGMENTATION = struct.Struct("<xBxxH4x")
_TCP = frozenset({0x01, 0x04, 0x81, 0x84})
_SMALLEST_SEGMENT = 48
_ETHERNET_HEADER_BYTES, _SEGMENT_HEADER_BYTES = 14, 66


class Kind(enum.IntEnum):
    """What a header announces."""

    # The body is a virtio header and an Ethernet frame.
    FRAME = 0
    # The port's frames travel on this stream from now on.
    ADD = 1
    # The port's frames no longer travel on this stream.
    REMOVE = 2
    # The sender is still there.
    PING = 3


def bytes_on_wire(body: memoryview) -> int | None:
    """What a frame will be once it is cut into segments. None for one that no tap would give."""
    length = len(body) - _SEGMENTATION.size
    if length < _ETHERNET_HEADER_BYTES:
        return None
    kind, size = _SEGMENTATION.unpack_from(body)
    if not kind:
        return length
    if kind not in _TCP or size < _SMALLEST_SEGMENT:
        return None
    return int(length + length // size * _SEGMENT_HEADER_BYTES)
