"""What a host is asked, and says, about the ports of its own addresses."""

from typing import Annotated, Literal

from msgspec import Meta

from nova_nested.protocol.messages import Message, Text
from nova_nested.protocol.settings import PortNumber, PublishedPort
from nova_nested.protocol.values import Uuid

MAX_BUSY = 256

# The ports on which the host's own programs listen.
BusyPorts = Annotated[
    tuple[tuple[PortNumber, Literal["tcp", "udp"]], ...], Meta(max_length=MAX_BUSY)
]
# Projects whose servers publish ports. Two show whether any is not the host's owner.
MAX_PUBLISHERS = 2
Publishers = Annotated[tuple[Text, ...], Meta(max_length=MAX_PUBLISHERS)]


class CheckPorts(Message, frozen=True):
    """Fail if the host itself, or another server on the host, uses one of these ports."""

    server_id: Uuid
    ports: tuple[PublishedPort, ...]


class LimitPublishers(Message, frozen=True):
    """Let only one project's servers publish ports, and close the ports of all other servers."""

    # Nil lifts the limit.
    project_id: Text | None
