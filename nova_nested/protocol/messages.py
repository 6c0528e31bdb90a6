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

# A MAC address in lower case.
Mac = Annotated[str, Meta(pattern=r"\A[0-9a-f]{2}(:[0-9a-f]{2}){5}\Z")]
# The path of a file on a config drive.
RelativePath = Annotated[str, Meta(pattern=r"\A(\w[\w.-]*/)*\w[\w.-]*\Z", max_length=255)]
# Free text.
Text = Annotated[str, Meta(max_length=MAX_TEXT)]
# Certificates, or a signing request, in PEM.
Pem = Annotated[str, Meta(max_length=16384)]
# The place of a port among a server's interfaces.
Slot = Annotated[int, Meta(ge=0, lt=MAX_PORTS)]
# The place of a disk among a server's disks, which fixes its PCI address. The root is in slot 0.
DiskSlot = Annotated[int, Meta(ge=0, lt=DISK_SLOTS)]


class Message(Value, frozen=True, tag=True):
    """The base of a message, which carries its class's name."""


class Size(Value, frozen=True):
    """Processors, memory and disk."""

    vcpus: Amount
    memory_mb: Amount
    disk_gb: Amount


class Image(Value, frozen=True):
    """An image, named by the key under which the host caches it."""

    key: Word
    # `rootfs` is a container image. `blocks` is a container's own filesystem, and comes only from
    # another host of the zone. `volume` means that the server's root is a volume, and `blank` that
    # the root is an empty disk. Those two have no file.
    format: Literal[
        "rootfs", "qcow2", "raw", "kernel", "ramdisk", "blocks", "volume", "blank", "iso"
    ]
    # This is false for the copy of a server's disk, which no second server will use.
    keep: bool = True

    @property
    def is_file(self) -> bool:
        return self.format not in ("volume", "blank")


class Route(Value, frozen=True):
    """A route for a guest or for a host."""

    destination: Address
    # The next hop. Nil means that the destination is on the link itself.
    via: Address | None = None


class Sender(Value, frozen=True):
    """A MAC address and an IP address that a port may send from."""

    mac: Mac
    address: Address


class Rule(Value, frozen=True):
    """Traffic that a security group lets through. A field that is nil matches anything."""

    direction: Literal["ingress", "egress"]
    ip_version: Literal[4, 6]
    # The number of the IP protocol.
    protocol: Amount | None = None
    # The first port of the range, or the ICMP type.
    low: Amount | None = None
    # The last port of the range, or the ICMP code.
    high: Amount | None = None
    # The remote addresses or prefixes.
    peers: tuple[Address, ...] | None = None


class Firewall(Value, frozen=True):
    """The filter that the host applies to a port. A firewall with no senders closes the port."""

    senders: tuple[Sender, ...] = ()
    rules: tuple[Rule, ...] = ()
    stateful: bool = True


class RateLimit(Value, frozen=True):
    """The highest rate at which traffic may pass a port in one direction."""

    direction: Literal["ingress", "egress"]
    unit: Literal["bytes", "packets"]
    per_second: Count
    burst: Count = 0


class Qos(Value, frozen=True):
    """The part of a port's QoS policy that the host enforces."""

    limits: tuple[RateLimit, ...] = ()
    # The DSCP mark for everything that the guest sends.
    dscp: Annotated[int, Meta(ge=0, lt=64)] | None = None


class Prefixes(Value, frozen=True):
    """The prefixes of allowed address pairs.

    Each is routed via the address of the port that has it.
    """

    # The prefixes of this port.
    own: Annotated[tuple[Route, ...], Meta(max_length=MAX_PREFIXES)] = ()
    # The prefixes of the port's peers.
    peers: Annotated[tuple[Route, ...], Meta(max_length=MAX_PREFIXES)] = ()


class Uplink(Value, frozen=True):
    """The parent's port that carries the traffic of a child's port."""

    mac: Mac
    # The child's VLAN ID, on a trunk.
    vlan: Amount = 0
    addresses: tuple[Address, ...] = ()
    # The routes to the network, for a host that routes for the child.
    routes: tuple[Route, ...] = ()
    # The addresses whose traffic a routing host takes from the network for the child.
    carried: tuple[Address, ...] = ()
    prefixes: Prefixes | msgspec.UnsetType = msgspec.UNSET


class Port(Value, frozen=True):
    """A Neutron port of a server, with everything that the host needs to plug it in."""

    id: Uuid
    mac: Mac
    mtu: Amount
    # The name of the attachment that connects the port to its network.
    attachment: Word
    # The slot fixes the interface's name or PCI address for as long as the port is attached.
    slot: Slot = 0
    physical_network: Text = ""
    uplink: Uplink | None = None
    # The addresses as the guest has them.
    addresses: tuple[Address, ...] = ()
    routes: tuple[Route, ...] = ()
    name_servers: tuple[Address, ...] = ()
    # Nil means that the cloud filters outside the host, or that port security is off.
    firewall: Firewall | None = None
    qos: Qos | msgspec.UnsetType = msgspec.UNSET


class Policy(Value, frozen=True):
    """The traffic that a port's security groups allow on direct paths."""

    rules: tuple[Rule, ...] = ()
    stateful: bool = True


class DirectPort(Value, frozen=True):
    """A tunnelled port that the host may reach without going through the cloud."""

    id: Uuid
    # The peer that has the port. Nil means this host.
    host_id: Uuid | None
    mac: Mac
    # The port's fixed addresses and its link-local address, without a prefix length.
    addresses: tuple[Address, ...]
    # An index into the network's `policies`. Nil means that port security is off.
    policy: Amount | None


class DirectNetwork(Value, frozen=True):
    """The ports that the host and its peers have on one network."""

    id: Uuid
    ports: tuple[DirectPort, ...]
    policies: tuple[Policy, ...] = ()


class Origin(enum.StrEnum):
    """Who could have crafted the contents of a volume, as the zone's owner sees it."""

    # The volume belongs to the zone's owner.
    OWN = "own"
    # The volume belongs to the zone's owner, and was made from another project's image.
    FOREIGN_IMAGE = "foreign-image"
    # The volume belongs to another project.
    FOREIGN = "foreign"


class Archive(Value, frozen=True):
    """A container image that Cinder has copied unchanged to the start of a volume."""

    # The image's size in bytes.
    size: Count
    md5: Word


class Volume(Value, frozen=True):
    """A Cinder volume of a server. Only containers use `mount`, `origin` and `archive`."""

    id: Uuid
    slot: DiskSlot
    read_only: bool = False
    # The folder at which the container gets the volume.
    mount: Text = ""
    origin: Origin = Origin.FOREIGN
    archive: Archive | None = None


class LocalDisk(Value, frozen=True):
    """An ephemeral disk or a swap disk."""

    slot: DiskSlot
    size_mb: Amount
    format: Literal["ext2", "ext3", "ext4", "swap"]
    label: Word
    # The disk's contents from the host that the server is leaving.
    moved: Image | None = None


class ServerSpec(Value, frozen=True, omit_defaults=True):
    """Everything that the host is told about a server, apart from its config drive."""

    id: Uuid
    hostname: Text
    # The runtime is `container` or `vm`.
    runtime: Word
    size: Size
    image: Image
    kernel: Image | None = None
    ramdisk: Image | None = None
    command_line: Text = ""
    ports: tuple[Port, ...] = ()
    # The settings from the server's `#container-config`.
    container: ContainerConfig | msgspec.UnsetType = msgspec.UNSET
    volumes: tuple[Volume, ...] = ()
    local_disks: tuple[LocalDisk, ...] = ()
    hardware: Hardware = USUAL
    cdrom: Image | None = None
    # The VM's files other than its disks, exported by the host that the VM is leaving.
    moved_files: Image | None = None
    # The user data looks like settings that an application would ignore, such as `#cloud-config`.
    needs_system: bool = False
    # This is set only for a server that publishes ports, because the host's owner may allow that to
    # one project alone.
    project_id: Text | None = None
    # The IDs of the server's devices, from those that the host has reported.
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
    """The host's certificate, and the authorities by which the agent verifies the gateway.

    This message answers a Join. As a request, it renews the certificate.
    """

    certificate: Pem
    authorities: Pem
    # The certificate's end, in seconds since 1970.
    expires_at: int


class Ticket(Value, frozen=True):
    """The right to open a stream, for the request that carries the ticket."""

    # The ID of the worker that issued the ticket.
    home: Uuid
    secret: Annotated[bytes, Meta(min_length=SECRET_BYTES, max_length=SECRET_BYTES)]


# Joining: one request by the agent and one answer, on a connection of their own.


class Join(Message, frozen=True):
    """Ask for the host's certificate, with the secret of a join token."""

    host_id: Uuid
    secret: Annotated[bytes, Meta(max_length=64)]
    # A certificate signing request for an ECDSA P-256 key. Only its key is used.
    signing_request: Pem


class JoinProblem(enum.StrEnum):
    """The reason why a join token was refused."""

    # The cloud has no such token. A newer token has replaced it, or the host was reclaimed.
    UNKNOWN = "unknown"
    # Another key has used the token, or the host has connected since it joined.
    USED = "used"
    # The token's lifetime is over.
    EXPIRED = "expired"


class JoinRefused(Message, frozen=True):
    """The cloud has refused the Join."""

    problem: JoinProblem


# Requests to the agent.


class Describe(Message, frozen=True):
    """Report the host's size, capabilities and servers. The answer is Report."""


class BeginImage(Message, frozen=True):
    """Check for an image. The answer is Done if the host has it, and ImageWanted if not."""

    image: Image


class ResumeImage(Message, frozen=True):
    """End any stream of an image, and say how much has arrived.

    The answer is Done or ImageWanted.
    """

    image: Image


class ReceiveImage(Message, frozen=True, omit_defaults=True):
    """Receive an image from a stream, check its hash, and make the image ready for use."""

    image: Image
    ticket: Ticket
    # The file's size in bytes, including its holes.
    size: Count
    runtime: Word
    # The most that a container image may take once it is unpacked.
    max_unpacked_gb: Amount
    # If this offset is set, the stream has the resumable format and starts there.
    start: Count | None = None


class AbortImage(Message, frozen=True):
    """Delete the part of an image that has arrived."""

    image: Image


class CreateServer(Message, frozen=True):
    """Create a server. The new server replaces any server with the same ID."""

    spec: ServerSpec
    # The contents of each file of the config drive, by its path.
    config_drive: dict[RelativePath, bytes]
    start: bool = True


class StartServer(Message, frozen=True, omit_defaults=True):
    """Start a server, or wake a server that is paused or suspended."""

    server_id: Uuid
    ports: tuple[Port, ...]
    # With nil, the server keeps the volumes that it has. A server that is only woken always does.
    volumes: tuple[Volume, ...] | None = None


class AttachVolume(Message, frozen=True):
    """Attach a volume to a server, which may be running or stopped."""

    server_id: Uuid
    volume: Volume


class DetachVolume(Message, frozen=True):
    """Detach a volume from a server, once the guest has released the volume."""

    server_id: Uuid
    volume_id: Uuid


class ExtendVolume(Message, frozen=True):
    """Show a server that its volume has grown."""

    server_id: Uuid
    volume_id: Uuid
    # The volume's new size in bytes.
    size: Count


class DescribeVolumes(Message, frozen=True):
    """List a server's volumes, once no change is under way. The answer is VolumesAttached."""

    server_id: Uuid


class AwaitVolumes(Message, frozen=True, omit_defaults=True):
    """Wait until a volume needs a ticket, or for some seconds. The answer is VolumesWanted."""

    # If this is true, the agent also answers when a volume stalls or recovers.
    with_stalls: bool = False


class ConnectVolume(Message, frozen=True, omit_defaults=True):
    """Connect a volume's NBD clients to streams on this ticket, and drop any earlier ticket."""

    volume_id: Uuid
    ticket: Ticket
    # The only server that may use the stream.
    server_id: Uuid | None = None


class ConnectTunnel(Message, frozen=True):
    """Open the tunnel's stream, and carry the frames of the ports that the stream names.

    The cloud may send the same ticket again.
    """

    ticket: Ticket


class SetPorts(Message, frozen=True):
    """Attach, detach and change ports, so that the server has exactly these ports."""

    server_id: Uuid
    ports: tuple[Port, ...]


class SetDirectPaths(Message, frozen=True):
    """Replace the table of direct paths. The frames of these ports then bypass the cloud."""

    networks: tuple[DirectNetwork, ...] = ()
    peers: tuple[Peer, ...] = ()


class DescribePeers(Message, frozen=True):
    """List the peers that the host reaches directly. The answer is PeersConnected."""


class StopServer(Message, frozen=True):
    """Ask the guest to shut down, and kill the guest if it still runs after `grace_seconds`."""

    server_id: Uuid
    grace_seconds: Amount


class DestroyServer(Message, frozen=True):
    """Delete a server and its disk."""

    server_id: Uuid


class PauseServer(Message, frozen=True):
    """Pause a server."""

    server_id: Uuid
    # If this is true, the agent also frees the server's memory, where the runtime can.
    suspend: bool = False


class RescueServer(Message, frozen=True):
    """Start a stopped server from a rescue image, with the server's own disk as a second disk."""

    spec: ServerSpec
    config_drive: dict[RelativePath, bytes]


class EndRescue(Message, frozen=True):
    """Stop a rescued server, and delete its rescue disk."""

    server_id: Uuid


class SetAside(Message, frozen=True):
    """Keep a stopped server's files, but free its ID, until its move is confirmed or reverted."""

    server_id: Uuid


class ResizeServer(Message, frozen=True):
    """Create a server from the disks and images that SetAside has kept on this host."""

    spec: ServerSpec
    config_drive: dict[RelativePath, bytes]
    start: bool = True


class UndoResize(Message, frozen=True):
    """Remove a stopped server that ResizeServer created, and give its disk the former size."""

    server_id: Uuid


class BringBack(Message, frozen=True):
    """Undo SetAside, so that the host has the stopped server again."""

    server_id: Uuid


class DropAside(Message, frozen=True):
    """Delete the files that SetAside has kept."""

    server_id: Uuid


class BeginExport(Message, frozen=True, omit_defaults=True):
    """Make an image of one of a server's disks, called an export. The answer is Exported."""

    server_id: Uuid
    # If this is true, the image has the format `blocks` and is not an archive.
    as_blocks: bool = False
    # Slot 0 is the root disk, and slot 31 is a VM's files other than its disks. Any other slot is
    # an ephemeral disk of a stopped server, which is exported unchanged.
    slot: DiskSlot = ROOT_SLOT


class SendExport(Message, frozen=True, omit_defaults=True):
    """Send an export on a stream. The agent answers once the stream is open."""

    server_id: Uuid
    ticket: Ticket
    slot: DiskSlot = ROOT_SLOT
    # If this offset is set, the stream has the resumable format and starts there. Otherwise the end
    # of the stream also ends the export.
    start: Count | None = None


class MeetPeer(Message, frozen=True):
    """Connect to the other host of a move, so that this ticket's stream goes straight to that host.

    The answer is Done once the host waits for the peer or has reached the peer. Otherwise the
    answer is PeerUnreachable.
    """

    ticket: Ticket
    peer: Peer
    # The stream is cut if no byte passes for this long. Nil means no limit.
    idle_seconds: float | None
    # If this is true, the host connects to the peer. Otherwise the host waits for the peer.
    dial: bool = False


class EndExport(Message, frozen=True):
    """Delete a server's export."""

    server_id: Uuid


class AttachConsole(Message, frozen=True):
    """Connect a server's console to a stream. The agent answers once the stream is open."""

    server_id: Uuid
    ticket: Ticket


class Exec(Message, frozen=True):
    """Run a command, which arrives on a stream, in a container.

    The agent answers once the stream is open.
    """

    server_id: Uuid
    ticket: Ticket


class AttachDisplay(Message, frozen=True):
    """Connect a VM's VNC server to a stream. The agent answers once the stream is open."""

    server_id: Uuid
    ticket: Ticket


class Quiesce(Message, frozen=True):
    """Have a VM's guest agent freeze or thaw the guest's filesystems."""

    server_id: Uuid
    frozen: bool


class SetPassword(Message, frozen=True):
    """Have a VM's guest agent change a user's password."""

    server_id: Uuid
    user: Text
    password: Text


class DescribeVm(Message, frozen=True):
    """Describe a running VM for a live migration. The answer is RunningVm."""

    server_id: Uuid


class CheckPlatform(Message, frozen=True):
    """Fail unless a VM that runs on this platform could continue on this host."""

    platform: Platform


class RunningVm(Message, frozen=True):
    """The facts about a VM that the destination of a live migration needs from the source."""

    platform: Platform
    # The size of the root disk.
    root_bytes: Count
    # The space that all of the VM's disks take on the host.
    used_bytes: Count


class MigrationStreams(Value, frozen=True):
    """One host's tickets for a live migration."""

    memory: Ticket
    disks: dict[DiskSlot, Ticket]


class ExpectVm(Message, frozen=True):
    """Create a VM with empty disks that waits for its memory.

    It replaces any VM with the same ID.
    """

    spec: ServerSpec
    source: RunningVm


class ReceiveVm(Message, frozen=True):
    """Receive the VM of ExpectVm from these streams, and do not run the VM yet.

    The agent answers once the streams are open.
    """

    server_id: Uuid
    streams: MigrationStreams


class SendVm(Message, frozen=True):
    """Send a running VM on these streams. The agent answers once the streams are open."""

    server_id: Uuid
    streams: MigrationStreams


class FollowVm(Message, frozen=True):
    """Wait until the VM has been sent, or for a second. The answer is MigrationProgress.

    Once a source has answered that the VM is sent, the source does not run the VM again before
    KeepVm.
    """

    server_id: Uuid
    # If this is true, the agent stops the guest, so that its memory no longer changes.
    force: bool = False


class RunVm(Message, frozen=True):
    """Run a VM that has been received."""

    server_id: Uuid
    paused: bool = False


class KeepVm(Message, frozen=True):
    """End a live migration at its source, where the VM continues to run."""

    server_id: Uuid
    # If this is true, the VM boots again. It may have run on the destination, so its memory no
    # longer matches its volumes.
    restart: bool = False


class Measure(Message, frozen=True):
    """Measure a running server. The answer is Usage."""

    server_id: Uuid


class MeasureAll(Message, frozen=True, omit_defaults=True):
    """Measure every server on the host. The answer is Measured."""

    # If this is true, the agent also measures the root volumes of running containers.
    with_root_volumes: bool = False


class ReadConsole(Message, frozen=True):
    """Read the end of a server's console log. The answer is ConsoleOutput."""

    server_id: Uuid


class RestoreRecord(Message, frozen=True):
    """Restore the record of a server whose disk the host still has."""

    spec: ServerSpec


class DescribePorts(Message, frozen=True):
    """List a server's ports. The answer is PortSlots."""

    server_id: Uuid


class Release(Message, frozen=True):
    """Forget the host's identity and images, because the host has been reclaimed.

    The request fails if the host still has the disk of any server.
    """


class Upgrade(Message, frozen=True):
    """Start to upgrade the agent, if the machine's owner allows that.

    A later Report has the outcome in `last_upgrade`.
    """

    id: Uuid
    package: Package


# The agent's answers.


class UpgradeOutcome(Value, frozen=True):
    """The outcome of the last upgrade that the cloud requested."""

    id: Uuid
    # The reason why the upgrade failed. Nil means that it succeeded.
    failure: Text | None


class Done(Message, frozen=True):
    """The agent has carried out the request."""


class ImageWanted(Message, frozen=True, omit_defaults=True):
    """The host does not have the image."""

    # In the answer to ResumeImage, this is the offset at which the next stream has to start.
    arrived: Count = 0


class PeerUnreachable(Message, frozen=True):
    """The host could not connect to its peer, and waits for the peer to connect."""


class ConsoleOutput(Message, frozen=True):
    """The end of a server's console log."""

    data: Annotated[bytes, Meta(max_length=MAX_CONSOLE_BYTES)]


class Exported(Message, frozen=True):
    """The export is ready to be sent."""

    # The export's size in bytes.
    size: Count


class Traffic(Value, frozen=True):
    """A port's counters, as the guest sees them."""

    rx_octets: Count
    rx_packets: Count
    tx_octets: Count
    tx_packets: Count


class Usage(Message, frozen=True):
    """The resources that a running server has used."""

    uptime_seconds: Count
    cpu_nanoseconds: Count
    memory_mb: Amount
    traffic: Annotated[dict[Mac, Traffic], Meta(max_length=MAX_PORTS)]


class Consumption(Value, frozen=True, array_like=True):
    """The resources that a server takes on its host.

    This value has no field names, so that all servers fit in one message. The fields from
    `millicores` on are zero unless the server runs.
    """

    disk_mb: Amount
    is_container: bool = False
    # The present use of processors, in thousandths of a core.
    millicores: Amount = 0
    cpu_nanoseconds: Count = 0
    memory_mb: Amount = 0
    rx_octets: Count = 0
    tx_octets: Count = 0
    uptime_seconds: Amount = 0


class Filesystem(Value, frozen=True, array_like=True):
    """The used space and the size of a filesystem."""

    used_mb: Amount
    size_mb: Amount


class Measured(Message, frozen=True, omit_defaults=True):
    """The resources that each of the host's servers takes."""

    servers: Annotated[dict[Uuid, Consumption], Meta(max_length=MAX_SERVERS)]
    # The root filesystem of each running container that boots from a volume, by server ID.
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
    """How a container's first process last ended without being told to by Nova."""

    # The exit status as a shell gives it. For a signal, that is 128 plus the signal's number.
    status: Annotated[int, Meta(ge=0, le=255)]
    out_of_memory: bool = False
    # The number of restarts since Nova last started the server.
    restarts: Amount = 0
    # The host stopped the container, because its health check kept failing.
    unhealthy: bool = False

    def __str__(self) -> str:
        why = ", out of memory" if self.out_of_memory else ""
        how = "was stopped as unhealthy, and exited" if self.unhealthy else "exited"
        return f"The container {how} with status {self.status}{why}."


class PortSlots(Message, frozen=True):
    """The slot of each of a server's ports, by port ID."""

    slots: Annotated[dict[Uuid, Slot], Meta(max_length=MAX_PORTS)]


class PeersConnected(Message, frozen=True):
    """The peers with which the host exchanges frames directly."""

    host_ids: Annotated[tuple[Uuid, ...], Meta(max_length=MAX_DIRECT_PEERS)]


class VolumesAttached(Message, frozen=True):
    """The volumes of a server, except any whose attach or detach was interrupted."""

    volume_ids: Annotated[tuple[Uuid, ...], Meta(max_length=DISK_SLOTS)]


class VolumesWanted(Message, frozen=True, omit_defaults=True):
    """The volumes that have no ticket, or that get no stream on their ticket."""

    volume_ids: Annotated[tuple[Uuid, ...], Meta(max_length=MAX_VOLUMES)]
    # The volumes whose reads and writes have long been waiting for a stream or for the storage.
    stalled: Annotated[tuple[Uuid, ...], Meta(max_length=MAX_VOLUMES)] = ()


class MigrationProgress(Message, frozen=True):
    """The progress of a live migration at its source, in bytes."""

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

    # The agent can open streams. A host without this capability takes no servers.
    STREAMS = "streams"
    # The machine can create the tap devices of the attachment `tunnel`.
    TUNNEL = "tunnel"
    # The agent knows `Port.qos`.
    PORT_QOS = "port-qos"
    # The agent knows `ServerSpec.needs_system`.
    NEEDS_SYSTEM = "needs-system"
    # The agent knows DescribeVolumes. AttachVolume leaves alone a volume that the server has.
    VOLUME_INVENTORY = "volume-inventory"
    # The agent knows `ConnectVolume.server_id`.
    VOLUME_SERVER = "volume-server"
    # The agent knows `MeasureAll.with_root_volumes`.
    ROOT_USAGE = "root-usage"
    # The machine can create the VLANs of the attachment `trunk`.
    VLANS = "vlans"
    # The agent has tested for VLANs. If `vlans` is missing, the machine cannot create them.
    VLAN_CHECK = "vlan-check"
    # The capabilities name every feature that the machine has. The machine lacks the others.
    FEATURE_CHECK = "feature-check"
    # The machine's owner allows Upgrade.
    UPGRADES_ALLOWED = "upgrades-allowed"
    # The agent knows Upgrade and `Report.last_upgrade`.
    UPGRADE = "upgrade"
    # The agent knows SetDirectPaths and DescribePeers.
    DIRECT_PATHS = "direct-paths"
    # The host reopens a volume's stream by itself, and knows `AwaitVolumes.with_stalls`.
    VOLUME_REDIAL = "volume-redial"
    # The agent knows ResizeServer and UndoResize.
    RESIZE_IN_PLACE = "resize-in-place"
    # The agent knows ResumeImage, `ReceiveImage.start` and `SendExport.start`.
    RESUMING = "resuming"
    # The agent knows MeetPeer.
    DIRECT_MOVES = "direct-moves"
    # The agent knows `ContainerConfig.volumes`, UpdateServer and FollowUpdate.
    LOCAL_DATA = "local-data"
    # The agent knows `ContainerConfig.healthcheck`, and runs an image's own health check.
    HEALTH = "health"
    # The agent knows SetNames and `ContainerConfig.extra_hosts`.
    NAMES = "names"
    # The agent knows `ContainerConfig.ports`, CheckPorts and LimitPublishers.
    PUBLISHED_PORTS = "published-ports"
    # The agent knows ReadLog.
    LOGS = "logs"
    # The agent knows CopyFiles.
    FILES = "files"
    # The agent knows BeginBackup and the requests that follow it.
    BACKUPS = "backups"
    # The agent knows `Report.devices` and `ServerSpec.devices`.
    DEVICES = "devices"
    # The agent knows `Uplink.prefixes`.
    PREFIXES = "prefixes"


class Cause(enum.StrEnum):
    """The kind of a failure, which decides what the worker does next."""

    # The image is at fault, so no other host would do better.
    IMAGE_UNUSABLE = "image-unusable"
    # The host does not have the image.
    IMAGE_MISSING = "image-missing"
    # The host does not have the server.
    SERVER_MISSING = "server-missing"
    # RunVm failed, and the VM has never run on this host and never will.
    NOT_RECEIVED = "not-received"
    # A resumable or direct stream did not open, or ended early.
    TRANSFER_CUT = "transfer-cut"
    # The failure has any other cause.
    HOST = "host"


class Failure(Message, frozen=True):
    """The request has failed."""

    cause: Cause
    # What failed, why, and what to do.
    message: Text
