"""What a host is asked, and says, about the ports of its own addresses."""

from typing import Annotated, Literal

from msgspec import Meta

from nova_nested.protocol.messages import Message
from nova_nested.protocol.settings import PortNumber, PublishedPort
from nova_nested.protocol.values import Uuid

MAX_BUSY = 256

# The ports on which the host's own programs listen.
BusyPorts = Annotated[
    tuple[tuple[PortNumber, Literal["tcp", "udp"]], ...], Meta(max_length=MAX_BUSY)
]


class CheckPorts(Message, frozen=True):
    """Fail if the host itself or another of its servers has one of these ports."""

    server_id: Uuid
    ports: tuple[PublishedPort, ...]
