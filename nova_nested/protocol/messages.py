"""The messages between the operator's side and an agent.

The operator's side calls and the agent answers. Class and field names are the wire format.

An agent refuses a request or a field that it does not know. So a new one has a capability, is sent
only to an agent that has that, and is left out while it has its default.
"""

import enum
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from nova_nested.protocol.devices import DeviceIds
from nova_nested.protocol.hardware import USUAL, Hardware, Platform
from nova_nested.protocol.packages import Package
from nova_nested.protocol.peers import Peer
from nova_nested.protocol.settings import ContainerConfig as ContainerConfig
from nova_nested.protocol.values import SECRET_BYTES as SECRET_BYTES
from nova_nested.protocol.values import Address as Address
from nova_nested.protocol.values import Amount, Count, Value, Word
from nova_nested.protocol.values import Uuid as Uuid

MAX_SERVERS = 4096
MAX_CONSOLE_BYTES = 100 * 1024
MAX_TEXT = 1024
MAX_PORTS = 24
# Of one host's table of direct paths. Any more ports or peers are reached through the cloud.
MAX_DIRECT_PORTS, MAX_DIRECT_PEERS = 2048, 64
MAX_VOLUMES = 1024
# Of the prefixes that one routed port has, and of those of its peers.
MAX_PREFIXES = 1024
DISK_SLOTS = 32
ROOT_SLOT = 0
# In an export, this stands for a VM's files other than its disks.
FILES_SLOT = 31
# The one export that a volume's stream offers.
NBD_EXPORT = "volume"
# Where the guest of a host that routes sends all its IPv6.
LINK_GATEWAY = "fe80::1"

Mac = Annotated[str, Meta(pattern=r"\A[0-9a-f]{2}(:[0-9a-f]{2}){5}\Z")]
RelativePath = Annotated[str, Meta(pattern=r"\A(\w[\w.-]*/)*\w[\w.-]*\Z", max_length=255)]
Text = Annotated[str, Meta(max_length=MAX_TEXT)]
Pem = Annotated[str, Meta(max_length=16384)]
Slot = Annotated[int, Meta(ge=0, lt=MAX_PORTS)]
# Fixes a disk's PCI address, and so its place among the guest's disks.
DiskSlot = Annotated[int, Meta(ge=0, lt=DISK_SLOTS)]


class Message(Value, frozen=True, tag=True):
    """The base of a message, which carries its class's name."""


class Size(Value, frozen=True):
    """Processors, memory and disk."""

    vcpus: Amount
    memory_mb: Amount
    disk_gb: Amount


class Image(Value, frozen=True):
    """An image, by the key under which a host caches it."""

    key: Word
    # "blocks" is a container's own filesystem, and comes only from another host of the zone.
    # "volume" is no file: the server's root is a volume.
    # Neither is "blank": the root is a disk with no image below it.
    format: Literal[
        "rootfs", "qcow2", "raw", "kernel", "ramdisk", "blocks", "volume", "blank", "iso"
    ]
    # False for the copy of a server's disk, which no second server will use.
    keep: bool = True

    @property
    def is_file(self) -> bool:
        return self.format not in ("volume", "blank")


class Route(Value, frozen=True):
    """A route for a guest or a host."""

    destination: Address
    # None for a subnet that is on the link itself.
    via: Address | None = None


class Sender(Value, frozen=True):
    """A MAC and an address that a port may send from."""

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
    """What may pass a port. With no senders, it is shut."""

    senders: tuple[Sender, ...] = ()
    rules: tuple[Rule, ...] = ()
    stateful: bool = True


class RateLimit(Value, frozen=True):
    """The most that may pass a port in one direction."""

    direction: Literal["ingress", "egress"]
    unit: Literal["bytes", "packets"]
    per_second: Count
    burst: Count = 0


class Qos(Value, frozen=True):
    """What a host enforces of a port's QoS policy."""

    limits: tuple[RateLimit, ...] = ()
    # For all that the guest sends.
    dscp: Annotated[int, Meta(ge=0, lt=64)] | None = None


class Prefixes(Value, frozen=True):
    """The prefixes of allowed address pairs, each by way of the address of the port that has it."""

    own: Annotated[tuple[Route, ...], Meta(max_length=MAX_PREFIXES)] = ()
    peers: Annotated[tuple[Route, ...], Meta(max_length=MAX_PREFIXES)] = ()


class Uplink(Value, frozen=True):
    """The parent's port that carries a child's."""

    mac: Mac
    vlan: Amount = 0
    addresses: tuple[Address, ...] = ()
    # For a host that routes: the way to the network, and what to take from it for the child.
    routes: tuple[Route, ...] = ()
    carried: tuple[Address, ...] = ()
    prefixes: Prefixes | msgspec.UnsetType = msgspec.UNSET


class Port(Value, frozen=True):
    """All that a host is told about a port."""

    id: Uuid
    mac: Mac
    mtu: Amount
    attachment: Word
    # Fixes the interface's name or PCI address, for as long as the port is attached.
    slot: Slot = 0
    physical_network: Text = ""
    uplink: Uplink | None = None
    # As the guest has them.
    addresses: tuple[Address, ...] = ()
    routes: tuple[Route, ...] = ()
    name_servers: tuple[Address, ...] = ()
    # None where the cloud filters outside the host, or port security is off.
    firewall: Firewall | None = None
    qos: Qos | msgspec.UnsetType = msgspec.UNSET


class Policy(Value, frozen=True):
    """What a port's security groups allow between it and the other ports in a table."""

    rules: tuple[Rule, ...] = ()
    stateful: bool = True


class DirectPort(Value, frozen=True):
    """A tunnelled port that a host may reach without the cloud."""

    id: Uuid
    # The peer that has it. None for the host's own.
    host_id: Uuid | None
    mac: Mac
    # Its fixed addresses and its link-local one, with no length.
    addresses: tuple[Address, ...]
    # An index among its network's policies. None if port security is off.
    policy: Amount | None


class DirectNetwork(Value, frozen=True):
    """The ports of one network that a host and its peers have."""

    id: Uuid
    ports: tuple[DirectPort, ...]
    policies: tuple[Policy, ...] = ()


class Origin(enum.StrEnum):
    """Who could have crafted what a volume holds, as the zone's owner sees it."""

    OWN = "own"
    # It is the owner's, and was made of another project's image.
    FOREIGN_IMAGE = "foreign-image"
    FOREIGN = "foreign"


class Archive(Value, frozen=True):
    """A container image that Cinder has copied, as it is, to the start of a volume."""

    size: Count
    md5: Word


class Volume(Value, frozen=True):
    """All that a host is told about a volume."""

    id: Uuid
    slot: DiskSlot
    read_only: bool = False
    # The rest is for containers.
    mount: Text = ""
    origin: Origin = Origin.FOREIGN
    archive: Archive | None = None


class LocalDisk(Value, frozen=True):
    """An ephemeral or a swap disk."""

    slot: DiskSlot
    size_mb: Amount
    format: Literal["ext2", "ext3", "ext4", "swap"]
    label: Word
    # What it held on the host that it comes from.
    moved: Image | None = None


class ServerSpec(Value, frozen=True, omit_defaults=True):
    """All that a host is told about a server, besides its config drive."""

    id: Uuid
    hostname: Text
    runtime: Word
    size: Size
    image: Image
    kernel: Image | None = None
    ramdisk: Image | None = None
    command_line: Text = ""
    ports: tuple[Port, ...] = ()
    container: ContainerConfig | msgspec.UnsetType = msgspec.UNSET
    volumes: tuple[Volume, ...] = ()
    local_disks: tuple[LocalDisk, ...] = ()
    hardware: Hardware = USUAL
    cdrom: Image | None = None
    # What FILES_SLOT held on the host that a VM comes from.
    moved_files: Image | None = None
    # Its user data looks like settings that an application would ignore, such as #cloud-config.
    needs_system: bool = False
    # Only of a server that publishes ports, which the host's owner may allow to one project alone.
    project_id: Text | None = None
    # Among those that the host has offered.
    devices: DeviceIds = ()

    @property
    def config(self) -> ContainerConfig:
        return ContainerConfig() if self.container is msgspec.UNSET else self.container

    @property
    def images(self) -> list[Image]:
        every = (self.image, self.kernel, self.ramdisk, self.cdrom, self.moved_files)
        return [image for image in every if image and image.is_file]

    @property
    def boots_from_volume(self) -> bool:
        return self.image.format == "volume"

    @property
    def swap_mb(self) -> int:
        return sum(each.size_mb for each in self.local_disks if each.format == "swap")


class Credentials(Message, frozen=True):
    """The host's certificate, and the authorities by which it knows the gateway."""

    certificate: Pem
    authorities: Pem
    expires_at: int


class Ticket(Value, frozen=True):
    """Opens one stream, for the request that carries it."""

    # The worker that issued it.
    home: Uuid
    secret: Annotated[bytes, Meta(min_length=SECRET_BYTES, max_length=SECRET_BYTES)]


# Joining: one request by the agent and one answer, on a connection of their own.


class Join(Message, frozen=True):
    """Asks for a certificate, with the secret of a join token."""

    host_id: Uuid
    secret: Annotated[bytes, Meta(max_length=64)]
    signing_request: Pem


class JoinProblem(enum.StrEnum):
    """What is wrong with a join token."""

    UNKNOWN = "unknown"
    USED = "used"
    EXPIRED = "expired"


class JoinRefused(Message, frozen=True):
    """The answer to a Join that did not work."""

    problem: JoinProblem


# Requests to the agent.


class Describe(Message, frozen=True):
    """Say what the host is and has. Answered by Report."""


class BeginImage(Message, frozen=True):
    """Offer an image. Answered by ImageWanted, or by Done if the host has it."""

    image: Image


class ResumeImage(Message, frozen=True):
    """End any stream of an image. Answered as BeginImage is, with how much of it has arrived."""

    image: Image


class ReceiveImage(Message, frozen=True, omit_defaults=True):
    """Take an image from a stream, check its hash, and make it ready for use."""

    image: Image
    ticket: Ticket
    # Of the file, with its holes.
    size: Count
    runtime: Word
    max_unpacked_gb: Amount
    # With it the stream is resumable, and starts there.
    start: Count | None = None


class AbortImage(Message, frozen=True):
    """Drop what has arrived of an image."""

    image: Image


class CreateServer(Message, frozen=True):
    """Make the server, in place of any with its ID."""

    spec: ServerSpec
    config_drive: dict[RelativePath, bytes]
    start: bool = True


class StartServer(Message, frozen=True, omit_defaults=True):
    """Start the server, or wake one that is paused or suspended."""

    server_id: Uuid
    ports: tuple[Port, ...]
    # None keeps those that it has. So does a server that is only woken.
    volumes: tuple[Volume, ...] | None = None


class AttachVolume(Message, frozen=True):
    """Give the server a volume, whether or not it runs."""

    server_id: Uuid
    volume: Volume


class DetachVolume(Message, frozen=True):
    """Take a volume from the server, once the guest has let go of it."""

    server_id: Uuid
    volume_id: Uuid


class ExtendVolume(Message, frozen=True):
    """The volume has grown to this many bytes."""

    server_id: Uuid
    volume_id: Uuid
    size: Count


class DescribeVolumes(Message, frozen=True):
    """List a server's volumes, once no change of it is under way. Answered by VolumesAttached."""

    server_id: Uuid


class AwaitVolumes(Message, frozen=True, omit_defaults=True):
    """Answered by VolumesWanted, once a volume needs a ticket or after some seconds."""

    # Also answered when a volume begins or ceases to be stalled.
    with_stalls: bool = False


class ConnectVolume(Message, frozen=True, omit_defaults=True):
    """Join the volume's NBD clients to streams on this ticket, and on no earlier one."""

    volume_id: Uuid
    ticket: Ticket
    # The one server that may have the stream.
    server_id: Uuid | None = None


class ConnectTunnel(Message, frozen=True):
    """Carry the frames of the ports that this stream names. The ticket may be sent again."""

    ticket: Ticket


class SetPorts(Message, frozen=True):
    """Attach, detach and change ports, so that the server has just these."""

    server_id: Uuid
    ports: tuple[Port, ...]


class SetDirectPaths(Message, frozen=True):
    """Keep this table in place of the last, and switch its ports' frames without the cloud."""

    networks: tuple[DirectNetwork, ...] = ()
    peers: tuple[Peer, ...] = ()


class DescribePeers(Message, frozen=True):
    """Say which peers are reached directly. Answered by PeersConnected."""


class StopServer(Message, frozen=True):
    """Ask the guest to shut down, and kill it after the grace."""

    server_id: Uuid
    grace_seconds: Amount


class DestroyServer(Message, frozen=True):
    """Remove the server and its disk."""

    server_id: Uuid


class PauseServer(Message, frozen=True):
    """Freeze the server."""

    server_id: Uuid
    # Also free the server's memory, where the runtime can.
    suspend: bool = False


class RescueServer(Message, frozen=True):
    """Start a stopped server from another image, with its own disk beside that."""

    spec: ServerSpec
    config_drive: dict[RelativePath, bytes]


class EndRescue(Message, frozen=True):
    """Stop a rescued server, and drop its rescue disk."""

    server_id: Uuid


class SetAside(Message, frozen=True):
    """Keep a stopped server's files, but free its ID, until its move is confirmed or reverted."""

    server_id: Uuid


class ResizeServer(Message, frozen=True):
    """Make the server with the disks and the images of the one that is set aside here."""

    spec: ServerSpec
    config_drive: dict[RelativePath, bytes]
    start: bool = True


class UndoResize(Message, frozen=True):
    """Remove a stopped server that ResizeServer made, once its disk has its former size again."""

    server_id: Uuid


class BringBack(Message, frozen=True):
    """Undo SetAside."""

    server_id: Uuid


class DropAside(Message, frozen=True):
    """Remove the files that were set aside."""

    server_id: Uuid


class BeginExport(Message, frozen=True, omit_defaults=True):
    """Make an image of the server's disk. Answered by Exported."""

    server_id: Uuid
    # Of the format "blocks", in place of an archive.
    as_blocks: bool = False
    # Any other than the root's is an ephemeral disk of a stopped server, as it is.
    slot: DiskSlot = ROOT_SLOT


class SendExport(Message, frozen=True, omit_defaults=True):
    """Send the export down a stream. Answered once the stream is open."""

    server_id: Uuid
    ticket: Ticket
    slot: DiskSlot = ROOT_SLOT
    # With it the stream is resumable, and starts there. Without it the stream ends the export.
    start: Count | None = None


class MeetPeer(Message, frozen=True):
    """Connect to the other host of a move, so that this ticket's stream goes straight to it.

    Answered by Done once the host waits for the peer or has dialled it, or by PeerUnreachable.
    """

    ticket: Ticket
    peer: Peer
    # How long no byte may pass. None for as long as the connection lives.
    idle_seconds: float | None
    dial: bool = False


class EndExport(Message, frozen=True):
    """Drop the export."""

    server_id: Uuid


class AttachConsole(Message, frozen=True):
    """Join the server's console to a stream. Answered once that is open."""

    server_id: Uuid
    ticket: Ticket


class Exec(Message, frozen=True):
    """Run the command that comes down a stream in a container. Answered once that is open."""

    server_id: Uuid
    ticket: Ticket


class AttachDisplay(Message, frozen=True):
    """Join a VM's VNC server to a stream. Answered once that is open."""

    server_id: Uuid
    ticket: Ticket


class Quiesce(Message, frozen=True):
    """Have a VM's guest agent freeze its filesystems, or thaw them."""

    server_id: Uuid
    frozen: bool


class SetPassword(Message, frozen=True):
    """Have a VM's guest agent change a user's password."""

    server_id: Uuid
    user: Text
    password: Text


class DescribeVm(Message, frozen=True):
    """Say what a running VM is made of. Answered by RunningVm."""

    server_id: Uuid


class CheckPlatform(Message, frozen=True):
    """Fail unless a VM that runs on this platform could run on here."""

    platform: Platform


class RunningVm(Message, frozen=True):
    """What the destination of a live migration has to know from its source."""

    platform: Platform
    # Of the root disk: its size, and how much of the host all the VM's disks take.
    root_bytes: Count
    used_bytes: Count


class MigrationStreams(Value, frozen=True):
    """One host's tickets for a live migration."""

    memory: Ticket
    disks: dict[DiskSlot, Ticket]


class ExpectVm(Message, frozen=True):
    """Make a VM with empty disks that waits for its memory, in place of any with its ID."""

    spec: ServerSpec
    source: RunningVm


class ReceiveVm(Message, frozen=True):
    """Take an expected VM from these streams, and do not run it. Answered once they are open."""

    server_id: Uuid
    streams: MigrationStreams


class SendVm(Message, frozen=True):
    """Send a running VM down these streams. Answered once they are open."""

    server_id: Uuid
    streams: MigrationStreams


class FollowVm(Message, frozen=True):
    """Answered by MigrationProgress, once the VM has been sent or after a second.

    A source that has answered that it is sent never runs it again before KeepVm.
    """

    server_id: Uuid
    # Stop the guest, so that its memory changes no more.
    force: bool = False


class RunVm(Message, frozen=True):
    """Run a VM that has been received."""

    server_id: Uuid
    paused: bool = False


class KeepVm(Message, frozen=True):
    """End a live migration at its source, which runs the VM on."""

    server_id: Uuid
    # It may have run elsewhere since, so its memory no longer matches its volumes.
    restart: bool = False


class Measure(Message, frozen=True):
    """Measure a running server. Answered by Usage."""

    server_id: Uuid


class MeasureAll(Message, frozen=True, omit_defaults=True):
    """Measure every server. Answered by Measured."""

    with_root_volumes: bool = False


class ReadConsole(Message, frozen=True):
    """Read a console's log. Answered by ConsoleOutput."""

    server_id: Uuid


class RestoreRecord(Message, frozen=True):
    """What a server is, for a host that has its disk but has lost its record."""

    spec: ServerSpec


class DescribePorts(Message, frozen=True):
    """List a server's ports. Answered by PortSlots."""

    server_id: Uuid


class Release(Message, frozen=True):
    """The host was reclaimed: forget the identity and all that came with it."""


class Upgrade(Message, frozen=True):
    """Start to upgrade the agent, if the machine's owner allows it. The report tells the end."""

    id: Uuid
    package: Package


# The agent's answers.


class UpgradeOutcome(Value, frozen=True):
    """How the last upgrade that the cloud asked for has ended."""

    id: Uuid
    failure: Text | None


class Done(Message, frozen=True):
    """The request has been carried out."""


class ImageWanted(Message, frozen=True, omit_defaults=True):
    """The host lacks the image."""

    # In answer to ResumeImage: where the next stream has to start.
    arrived: Count = 0


class PeerUnreachable(Message, frozen=True):
    """The host could not dial its peer, and waits for the peer to dial."""


class ConsoleOutput(Message, frozen=True):
    """The end of a console's log."""

    data: Annotated[bytes, Meta(max_length=MAX_CONSOLE_BYTES)]


class Exported(Message, frozen=True):
    """The export is ready."""

    size: Count


class Traffic(Value, frozen=True):
    """A port's counters, as the guest sees them."""

    rx_octets: Count
    rx_packets: Count
    tx_octets: Count
    tx_packets: Count


class Usage(Message, frozen=True):
    """What a running server has used."""

    uptime_seconds: Count
    cpu_nanoseconds: Count
    memory_mb: Amount
    traffic: Annotated[dict[Mac, Traffic], Meta(max_length=MAX_PORTS)]


class Consumption(Value, frozen=True, array_like=True):
    """What a server takes of its host. It has no field names, so that all fit one message."""

    disk_mb: Amount
    is_container: bool = False
    # The rest are zero unless it runs. The first is now, in thousandths of a core.
    millicores: Amount = 0
    cpu_nanoseconds: Count = 0
    memory_mb: Amount = 0
    rx_octets: Count = 0
    tx_octets: Count = 0
    uptime_seconds: Amount = 0


class Filesystem(Value, frozen=True, array_like=True):
    """How full a filesystem is."""

    used_mb: Amount
    size_mb: Amount


class Measured(Message, frozen=True, omit_defaults=True):
    """What each of a host's servers takes."""

    servers: Annotated[dict[Uuid, Consumption], Meta(max_length=MAX_SERVERS)]
    # Of running containers that boot from a volume.
    root_volumes: Annotated[dict[Uuid, Filesystem], Meta(max_length=MAX_VOLUMES)] = msgspec.field(
        default_factory=dict
    )


class Power(enum.StrEnum):
    """The state of a server on its host."""

    RUNNING = "running"
    STOPPED = "stopped"
    PAUSED = "paused"
    SUSPENDED = "suspended"


class Exit(Value, frozen=True, omit_defaults=True):
    """How a container's first process last ended by itself."""

    # As a shell gives it: 128 and the number, for a signal.
    status: Annotated[int, Meta(ge=0, le=255)]
    out_of_memory: bool = False
    # Since Nova last started the server.
    restarts: Amount = 0
    # Its host stopped it, since its health check kept failing.
    unhealthy: bool = False

    def __str__(self) -> str:
        why = ", out of memory" if self.out_of_memory else ""
        how = "was stopped as unhealthy, and exited" if self.unhealthy else "exited"
        return f"The container {how} with status {self.status}{why}."


class PortSlots(Message, frozen=True):
    """Where each of a server's ports is plugged in."""

    slots: Annotated[dict[Uuid, Slot], Meta(max_length=MAX_PORTS)]


class PeersConnected(Message, frozen=True):
    """The peers with which a host exchanges frames directly."""

    host_ids: Annotated[tuple[Uuid, ...], Meta(max_length=MAX_DIRECT_PEERS)]


class VolumesAttached(Message, frozen=True):
    """The volumes that a server has, less any whose attach or detach was cut short."""

    volume_ids: Annotated[tuple[Uuid, ...], Meta(max_length=DISK_SLOTS)]


class VolumesWanted(Message, frozen=True, omit_defaults=True):
    """The volumes that have no ticket, or get no stream on theirs."""

    volume_ids: Annotated[tuple[Uuid, ...], Meta(max_length=MAX_VOLUMES)]
    # Those whose reads and writes have been waiting for long, for a stream or for storage.
    stalled: Annotated[tuple[Uuid, ...], Meta(max_length=MAX_VOLUMES)] = ()


class MigrationProgress(Message, frozen=True):
    """How far a source has got, in bytes."""

    is_sent: bool = False
    memory_total: Count = 0
    memory_processed: Count = 0
    memory_remaining: Count = 0
    disk_total: Count = 0
    disk_processed: Count = 0


# Every agent has these. A worker of the previous release still looks for them in the report.
BASE_CAPABILITIES = (
    *("recovery", "container-config", "exec", "volumes", "vm-hardware", "live-migration"),
    *("on-link-routes", "usage"),
)


class Capability(enum.StrEnum):
    """What not every agent can do, in the order in which agents gained it."""

    # The agent can open streams from where it is. One that cannot has to be upgraded.
    STREAMS = "streams"
    # The machine can make the taps of the attachment "tunnel".
    TUNNEL = "tunnel"
    # Port.qos.
    PORT_QOS = "port-qos"
    # ServerSpec.needs_system.
    NEEDS_SYSTEM = "needs-system"
    # DescribeVolumes. AttachVolume leaves a volume alone that the server already has.
    VOLUME_INVENTORY = "volume-inventory"
    # ConnectVolume.server_id.
    VOLUME_SERVER = "volume-server"
    # MeasureAll.with_root_volumes.
    ROOT_USAGE = "root-usage"
    # The machine can make the VLANs of the attachment "trunk".
    VLANS = "vlans"
    # The agent has looked, so that a lack of VLANS is the machine's and not the agent's age.
    VLAN_CHECK = "vlan-check"
    # The capabilities also name each Feature that the machine has, so it lacks the others.
    FEATURE_CHECK = "feature-check"
    # The machine's owner allows Upgrade.
    UPGRADES_ALLOWED = "upgrades-allowed"
    # Upgrade, and Report.last_upgrade.
    UPGRADE = "upgrade"
    # SetDirectPaths and DescribePeers.
    DIRECT_PATHS = "direct-paths"
    # A volume's ticket is dialled again by the host itself. AwaitVolumes.with_stalls.
    VOLUME_REDIAL = "volume-redial"
    # ResizeServer and UndoResize.
    RESIZE_IN_PLACE = "resize-in-place"
    # ResumeImage, ReceiveImage.start and SendExport.start.
    RESUMING = "resuming"
    # MeetPeer.
    DIRECT_MOVES = "direct-moves"
    # ContainerConfig.volumes, and updates.
    LOCAL_DATA = "local-data"
    # ContainerConfig.healthcheck, and an image's own check.
    HEALTH = "health"
    # ContainerConfig.extra_hosts, and the names of a container's peers.
    NAMES = "names"
    # ContainerConfig.ports.
    PUBLISHED_PORTS = "published-ports"
    # ReadLog.
    LOGS = "logs"
    # CopyFiles.
    FILES = "files"
    # Backups of all of a server's disks at one instant.
    BACKUPS = "backups"
    # Report.devices and ServerSpec.devices.
    DEVICES = "devices"
    # Uplink.prefixes.
    PREFIXES = "prefixes"


class Cause(enum.StrEnum):
    """The kind of a failure, which decides what the worker does next."""

    IMAGE_UNUSABLE = "image-unusable"
    IMAGE_MISSING = "image-missing"
    SERVER_MISSING = "server-missing"
    # Of RunVm: the VM has never run here, and never will.
    NOT_RECEIVED = "not-received"
    # Of a resumable or a direct stream: it did not open, or ended early.
    TRANSFER_CUT = "transfer-cut"
    HOST = "host"


class Failure(Message, frozen=True):
    """The request did not work."""

    cause: Cause
    message: Text
