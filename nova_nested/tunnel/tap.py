"""Tap devices whose frames carry a virtio header, so that a whole TCP burst is one frame."""

import fcntl
import os
import struct

DEVICE = "/dev/net/tun"
_TUNSETIFF, _TUNSETOFFLOAD, _TUNSETVNETLE = 0x400454CA, 0x400454D0, 0x400454DC
_TUNSETPERSIST = 0x400454CB
_TAP_WITH_VIRTIO_HEADER = 0x0002 | 0x1000 | 0x4000
# Checksums, and TCP segmentation for IPv4, IPv6 and ECN. The kernel finishes all else itself.
_OFFLOADS = 0x0F
# Frames that wait for a reader, of up to 64 KiB each.
QUEUE_LENGTH = 500
# With "mirror", this machine's own stack would get each frame too.
_MOVE = "redirect"


def attach(descriptor: int, name: str) -> None:
    """Attach to the tap of that name. A new one lasts for as long as the descriptor is open."""
    fcntl.ioctl(
        descriptor, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _TAP_WITH_VIRTIO_HEADER)
    )


def open_for_tunnel(name: str) -> int:
    descriptor = os.open(DEVICE, os.O_RDWR | os.O_NONBLOCK)
    try:
        attach(descriptor, name)
        fcntl.ioctl(descriptor, _TUNSETOFFLOAD, _OFFLOADS)
        fcntl.ioctl(descriptor, _TUNSETVNETLE, struct.pack("i", 1))
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def keep(descriptor: int) -> None:
    """Have the tap outlast its descriptor."""
    fcntl.ioctl(descriptor, _TUNSETPERSIST, 1)


def redirection(source: str, sink: str) -> list[str]:
    """Lines for tc. Every frame that arrives on one device then leaves by the other, unread."""
    return [
        # Open vSwitch would remove one of the kind "ingress" from its ports.
        f"qdisc replace dev {source} clsact",
        # A filter may be left that leads to a device which is gone.
        f"filter delete dev {source} ingress",
        f"filter add dev {source} ingress protocol all u32 match u32 0 0 "
        f"action mirred egress {_MOVE} dev {sink}",
    ]
