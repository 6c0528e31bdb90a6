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
    via: Address


class Port(Value, frozen=True):
    id: Uuid
    mac: Mac
    mtu: Amount
    attachment: Word
    physical_network: Text
    addresses: tuple[Address, ...] = ()
    routes: tuple[Route, ...] = ()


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
