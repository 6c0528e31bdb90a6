"""The messages between the operator's side and an agent.

The operator's side calls and the agent answers. Class and field names are the wire format.
"""

import enum
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

MAX_SERVERS = 4096
MAX_CONSOLE_BYTES = 100 * 1024
MAX_TEXT = 1024
MAX_PORTS = 24
# Where the guest of a host that routes sends all its IPv6.
LINK_GATEWAY = "fe80::1"

Uuid = Annotated[str, Meta(pattern=r"\A[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\Z")]
Word = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9_.+-]{0,127}\Z")]
Mac = Annotated[str, Meta(pattern=r"\A[0-9a-f]{2}(:[0-9a-f]{2}){5}\Z")]
Address = Annotated[str, Meta(pattern=r"\A[0-9a-f.:]{2,45}(/[0-9]{1,3})?\Z")]
RelativePath = Annotated[str, Meta(pattern=r"\A(\w[\w.-]*/)*\w[\w.-]*\Z", max_length=255)]
Text = Annotated[str, Meta(max_length=MAX_TEXT)]
Pem = Annotated[str, Meta(max_length=16384)]
# Placement stores amounts as signed 32-bit integers.
Amount = Annotated[int, Meta(ge=0, lt=2**31)]


class Value(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Message(Value, frozen=True, tag=True):
    pass


class Size(Value, frozen=True):
    vcpus: Amount
    memory_mb: Amount
    disk_gb: Amount


class Image(Value, frozen=True):
    key: Word
    format: Literal["tar", "qcow2", "raw", "kernel", "ramdisk"]


class Route(Value, frozen=True):
    destination: Address
    # None for a subnet that is on the link itself.
    via: Address | None = None


class Sender(Value, frozen=True):
    mac: Mac
    address: Address


class Rule(Value, frozen=True):
    """Traffic that a security group lets through. None stands for any."""

    direction: Literal["ingress", "egress"]
    ip_version: Literal[4, 6]
    protocol: Amount | None = None
    # The range of ports, or for ICMP the type and the code.
    low: Amount | None = None
    high: Amount | None = None
    peers: tuple[Address, ...] | None = None


class Firewall(Value, frozen=True):
    """With no senders, the port is shut."""

    senders: tuple[Sender, ...] = ()
    rules: tuple[Rule, ...] = ()
    stateful: bool = True


class Uplink(Value, frozen=True):
    """The parent's port that carries a child's."""

    mac: Mac
    vlan: Amount = 0
    addresses: tuple[Address, ...] = ()
    # For a host that routes: the way to the network, and what to take from it for the child.
    routes: tuple[Route, ...] = ()
    carried: tuple[Address, ...] = ()


class Port(Value, frozen=True):
    id: Uuid
    mac: Mac
    mtu: Amount
    attachment: Word
    # Fixes the interface's name or PCI address, for as long as the port is attached.
    slot: Annotated[int, Meta(ge=0, lt=MAX_PORTS)] = 0
    physical_network: Text = ""
    uplink: Uplink | None = None
    # As the guest has them.
    addresses: tuple[Address, ...] = ()
    routes: tuple[Route, ...] = ()
    name_servers: tuple[Address, ...] = ()
    # None where the cloud filters outside the host, or port security is off.
    firewall: Firewall | None = None


class ServerSpec(Value, frozen=True):
    id: Uuid
    hostname: Text
    runtime: Word
    size: Size
    image: Image
    kernel: Image | None = None
    ramdisk: Image | None = None
    command_line: Text = ""
    ports: tuple[Port, ...] = ()

    @property
    def images(self) -> list[Image]:
        return [image for image in (self.image, self.kernel, self.ramdisk) if image]


class Credentials(Message, frozen=True):
    """The host's certificate, and the authorities by which it knows the gateway."""

    certificate: Pem
    authorities: Pem
    expires_at: int


# Joining: one request by the agent and one answer, on a connection of their own.


class Join(Message, frozen=True):
    host_id: Uuid
    secret: Annotated[bytes, Meta(max_length=64)]
    signing_request: Pem


class JoinProblem(enum.StrEnum):
    UNKNOWN = "unknown"
    USED = "used"
    EXPIRED = "expired"


class JoinRefused(Message, frozen=True):
    problem: JoinProblem


# Requests to the agent.


class Describe(Message, frozen=True):
    """Answered by Report."""


class BeginImage(Message, frozen=True):
    """Answered by ImageWanted, or by Done if the host has the image."""

    image: Image


class ImageChunk(Message, frozen=True):
    image: Image
    offset: Annotated[int, Meta(ge=0)]
    data: bytes


class CommitImage(Message, frozen=True):
    image: Image
    sha256: Word
    runtime: Word
    max_unpacked_gb: Amount


class AbortImage(Message, frozen=True):
    image: Image


class CreateServer(Message, frozen=True):
    """Make the server, in place of any with its ID."""

    spec: ServerSpec
    config_drive: dict[RelativePath, bytes]
    start: bool = True


class StartServer(Message, frozen=True):
    server_id: Uuid
    ports: tuple[Port, ...]


class SetPorts(Message, frozen=True):
    """Attach, detach and change ports, so that the server has just these."""

    server_id: Uuid
    ports: tuple[Port, ...]


class StopServer(Message, frozen=True):
    server_id: Uuid
    grace_seconds: Amount


class DestroyServer(Message, frozen=True):
    server_id: Uuid


class ReadConsole(Message, frozen=True):
    """Answered by ConsoleOutput."""

    server_id: Uuid


class Release(Message, frozen=True):
    """The host was reclaimed: forget the identity and all that came with it."""


Request = (
    Describe
    | BeginImage
    | ImageChunk
    | CommitImage
    | AbortImage
    | CreateServer
    | StartServer
    | SetPorts
    | StopServer
    | DestroyServer
    | ReadConsole
    | Credentials
    | Release
)


# The agent's answers.


class Done(Message, frozen=True):
    pass


class ImageWanted(Message, frozen=True):
    pass


class ConsoleOutput(Message, frozen=True):
    data: Annotated[bytes, Meta(max_length=MAX_CONSOLE_BYTES)]


class Power(enum.StrEnum):
    RUNNING = "running"
    STOPPED = "stopped"


class Report(Message, frozen=True):
    agent_version: Word
    architecture: Word
    size: Size
    runtimes: Annotated[tuple[Word, ...], Meta(max_length=16)]
    kvm: bool
    servers: Annotated[dict[Uuid, Power], Meta(max_length=MAX_SERVERS)]
    physical_networks: Annotated[tuple[Word, ...], Meta(max_length=64)] = ()


class Cause(enum.StrEnum):
    IMAGE_UNUSABLE = "image-unusable"
    IMAGE_MISSING = "image-missing"
    SERVER_MISSING = "server-missing"
    HOST = "host"


class Failure(Message, frozen=True):
    cause: Cause
    message: Text


Result = Done | ImageWanted | ConsoleOutput | Report | Failure


# The frames of a link.


class Call(Message, frozen=True):
    id: Amount
    request: Request


class Answer(Message, frozen=True):
    id: Amount
    result: Result


class Changed(Message, frozen=True):
    """All that an agent may say unasked: its next Report will differ."""
