"""What the database holds, as the rest of the code sees it."""

import datetime
import enum
from typing import Any

import msgspec

from nova_nested.common.workloads import Workload
from nova_nested.protocol.hardware import Hypervisor
from nova_nested.protocol.messages import Capability, Port, Size, UpgradeOutcome
from nova_nested.protocol.packages import Package


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """The base of a row, or of a structure in one."""


class Condition(Record, frozen=True):
    """One thing that is true or false of a zone, a host or a pool, and why."""

    type: str
    status: bool
    reason: str
    message: str
    since: datetime.datetime


class Status(enum.StrEnum):
    """The one word that sums up the conditions."""

    PENDING = "PENDING"
    READY = "READY"
    UNAVAILABLE = "UNAVAILABLE"
    ERROR = "ERROR"
    EMPTY = "EMPTY"
    DELETING = "DELETING"
    RECLAIMING = "RECLAIMING"
    DISABLED = "DISABLED"
    DRAINING = "DRAINING"
    CHANGING = "CHANGING"
    # Of a dormant host that takes creates. The API shows no such host.
    STANDBY = "STANDBY"


class Zone(Record, frozen=True, kw_only=True):
    """A project's group of hosts."""

    id: str
    project_id: str
    name: str
    availability_zone: str
    created_at: datetime.datetime
    updated_at: datetime.datetime
    description: str = ""
    packing: str = "spread"
    # Of its VMs. None gives each as much of its host's own as can be migrated.
    cpu_model: str | None = None
    prepaid: bool = False
    # IDs of networks that the operator lets its hosts put servers on by themselves.
    networks: tuple[str, ...] = ()
    public: bool = False
    trusted: bool = False
    # A lost host's servers start on other hosts, if nothing local would be lost.
    heal: bool = False
    # By which Placement finds its hosts, once the controller has seen it.
    aggregate_uuid: str | None = None
    # Why its pools start no more hosts, as a value of `common.standby.Limit`.
    growth: str | None = None
    # Its project is gone from Keystone.
    orphaned: bool = False
    deleting: bool = False
    status: Status = Status.PENDING
    conditions: tuple[Condition, ...] = ()


class MemberStatus(enum.StrEnum):
    """A project's answer to its invitation."""

    PENDING = "pending"
    ACCEPTED = "accepted"
    REJECTED = "rejected"


class Member(Record, frozen=True, kw_only=True):
    """A project that is invited to a zone, with its share."""

    zone_id: str
    project_id: str
    status: MemberStatus = MemberStatus.PENDING
    # Its share of the zone. None is no limit.
    max_servers: int | None = None
    max_vcpus: int | None = None
    max_memory_mb: int | None = None


class Pool(Record, frozen=True, kw_only=True):
    """A number of hosts, and how to boot their parents."""

    id: str
    zone_id: str
    project_id: str
    name: str
    created_at: datetime.datetime
    updated_at: datetime.datetime
    trust_id: str
    flavor_id: str
    image_id: str
    network_id: str
    availability_zone: str | None = None
    key_name: str | None = None
    security_groups: tuple[str, ...] = ()
    wanted_attachment: str = "auto"
    # With it, each parent boots from a new volume.
    root_volume_gb: int | None = None
    size: int = 1
    # With these, the controller changes `size`.
    min_size: int | None = None
    max_size: int | None = None
    # How many hosts' worth of room it keeps free.
    headroom: int | None = None
    idle_minutes: int | None = None
    # Which moves it may make to save a host: "live", "cold" or "never".
    consolidate: str = "live"
    promise: "Promise | None" = None
    heal: bool = False
    deleting: bool = False
    # Boots that have failed in a row, the last one's reason, and when to try again.
    failures: int = 0
    failure: str | None = None
    # A value of `common.standby.Limit`.
    failure_kind: str | None = None
    retry_at: datetime.datetime | None = None
    status: Status = Status.PENDING
    conditions: tuple[Condition, ...] = ()

    @property
    def template(self) -> str:
        """What a parent has to be replaced for, when it changes."""
        volume = f" {self.root_volume_gb}" if self.root_volume_gb else ""
        return f"{self.flavor_id} {self.image_id} {self.network_id}{volume}"


class Task(enum.StrEnum):
    """The ways to empty a host."""

    DRAIN = "drain"
    # A pool waits for a silent host's replacement. The value is the one that is in stored records.
    REPLACE = "fence"
    EVACUATE = "evacuate"
    # A pool undoes its evacuation of a host that has returned.
    UNFENCE = "unfence"
    DELETE_SERVERS = "delete-servers"


class Drain(Record, frozen=True, kw_only=True):
    """The task of getting a host's servers off it, and its progress."""

    task: Task
    started_at: datetime.datetime
    progress: str = "Starting."
    is_stuck: bool = False
    is_done: bool = False
    # No person has asked for it, so pinned servers stay.
    by_pool: bool = False
    # Why a drain that saves room begins no more moves. It is stuck once the last one is over.
    called_off: str | None = None
    # A pool rebuilds servers elsewhere, and their old disks stay until the owner reclaims the host.
    keeps_disks: bool = False
    # The servers that a forced reclaim may delete, as `short_id` gives them.
    confirmed: frozenset[str] = frozenset()
    # The server with a health check that moves now, or has moved and is not healthy yet.
    watched: str | None = None
    # The pool's `consolidate`, if the pool drains the host only to save it.
    consolidate: str | None = None

    @staticmethod
    def short_id(server_id: str) -> str:
        """Shorten an ID, since a full host's whole IDs would not fit in the column."""
        return server_id[-8:]

    @property
    def saves_room(self) -> bool:
        return self.consolidate is not None

    @property
    def may_stop(self) -> bool:
        return self.consolidate in (None, "cold")


class Healing(Record, frozen=True, kw_only=True):
    """A zone's work on the servers of a lost host, until that host returns."""

    started_at: datetime.datetime
    progress: str = "Starting."
    # The silence may be that of the host's site, or the cloud's.
    is_paused: bool = False
    # Every server that is left waits for its owner.
    is_stuck: bool = False
    is_done: bool = False
    # The servers and the causes of waiting that have been put into their events.
    told: frozenset[str] = frozenset()
    # The parent has to be off for a server to leave, and has been seen off since.
    stops_parent: bool = False
    has_stopped_parent: bool = False
    # The host has returned, and what healing had begun is being undone.
    has_returned: bool = False


class MoveState(enum.StrEnum):
    """How far a move is."""

    MOVING = "moving"
    DONE = "done"
    FAILED = "failed"


class ServerMove(Record, frozen=True, kw_only=True):
    """The move of one server that a zone's owner has asked for."""

    server_id: str
    zone_id: str
    source_id: str
    # None leaves the choice to the scheduler. Once the move is done, the host that it went to.
    target_id: str | None = None
    created_at: datetime.datetime
    # The number of the server's newest migration in Nova when this was asked for.
    after_migration: int = 0
    # How often Nova has been asked.
    tries: int = 0
    by_rebalance: bool = False
    may_stop: bool = True
    state: MoveState = MoveState.MOVING
    message: str = "Starting."


class Phase(enum.StrEnum):
    """How far a host has been reclaimed. Its record only moves down this list."""

    DELEGATED = "delegated"
    # Its owner wants it back. It takes no new server, but its service still runs.
    RECLAIMING = "reclaiming"
    # It is empty, and no worker may serve it.
    RETIRED = "retired"


class ParentState(enum.StrEnum):
    """How the server that a host is was last seen."""

    RUNNING = "running"
    STOPPED = "stopped"
    GONE = "gone"


class Parent(Record, frozen=True, kw_only=True):
    """The Nova server that a host is, as last seen."""

    state: ParentState
    size: Size
    # The host that it runs on, or for bare metal its node.
    stands_on: str
    is_metal: bool = False


class DeviceGroup(Record, frozen=True, kw_only=True):
    """A host's devices of one type, of which a server may get any."""

    type: str
    runtime: str
    # None unless they all have the same.
    model: str | None = None
    # The IDs of those that a server can start with, and of the others.
    working: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    # How many of the missing ones a server has.
    missing_in_use: int = 0
    # What is wrong with the first missing one.
    problem: str | None = None


class Facts(Record, frozen=True, kw_only=True):
    """What is believed of a host's own report."""

    agent_version: str
    architecture: str
    size: Size
    runtimes: tuple[str, ...]
    kvm: bool
    physical_networks: tuple[str, ...] = ()
    capabilities: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    disk_pressure: bool = False
    hypervisor: Hypervisor | None = None
    # The most that the zone's quota lets it offer, beside the zone's other hosts.
    room: Size | None = None
    last_upgrade: UpgradeOutcome | None = None
    # Those of its own addresses that its peers may dial.
    addresses: tuple[str, ...] = ()
    # The ports on which its own programs listen, such as "80/tcp".
    busy_ports: tuple[str, ...] = ()
    devices: tuple[DeviceGroup, ...] = ()
    # The first thing about its offer of devices that is not believed.
    device_refusal: str | None = None

    @property
    def runs(self) -> frozenset[Workload]:
        return frozenset(Workload(runtime, self.architecture) for runtime in self.runtimes)


class Leftovers(Record, frozen=True, kw_only=True):
    """A few of the servers on whose place a host and Nova disagree."""

    # The host has their disks, and Nova does not say that they are deleted or safe elsewhere.
    unknown: tuple[str, ...] = ()
    # The host fails to remove them.
    not_removed: tuple[str, ...] = ()
    # Nova places them on the host, which does not have them.
    missing: tuple[str, ...] = ()
    # The host has none of its servers, so it may be another machine than the one that had them.
    lacks_all: bool = False

    def or_none(self) -> "Leftovers | None":
        return None if self == Leftovers() else self


class StallKind(enum.StrEnum):
    """What a running server can be cut off from."""

    NETWORK = "network"
    VOLUME = "volume"


class Stall(Record, frozen=True, kw_only=True):
    """A few of a host's servers that have one kind of stall, and why the first of them has."""

    kind: StallKind
    servers: tuple[str, ...]
    cause: str


class Uplink(Record, frozen=True, kw_only=True):
    """A port of the parent that can carry children."""

    port_id: str
    network_id: str
    mac: str
    addresses: tuple[str, ...] = ()
    trunk_id: str | None = None
    # How many more addresses it, and every port below it, can allow. None is no limit.
    free_pairs: int | None = None


class Networking(Record, frozen=True, kw_only=True):
    """How a host's servers get onto their networks."""

    attachment: str
    reason: str
    uplinks: tuple[Uplink, ...] = ()
    # The physical network of each network that the host may bridge onto.
    bridged: dict[str, str] = {}
    # Whether ports can go through a tunnel now, where the attachment itself does not reach.
    has_tunnel: bool = False
    # The owner's wish that this answers. None if that is not known.
    wanted: str | None = None
    # The host has yet to say what it can do, and may get another attachment then.
    is_provisional: bool = False
    # It was given no trunk because it could make no VLANs then.
    lacked_vlans: bool = False


class UpgradeState(enum.StrEnum):
    """How far the upgrade of a host's agent is. One host of a zone is `running` at a time."""

    WAITING = "waiting"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    SKIPPED = "skipped"


class Upgrade(Record, frozen=True, kw_only=True):
    """The last upgrade of a host's agent that was asked for."""

    id: str
    package: Package
    since: datetime.datetime
    state: UpgradeState = UpgradeState.WAITING
    # Why it has failed or was skipped. The worker puts a host's refusal here.
    reason: str | None = None

    @property
    def is_over(self) -> bool:
        return self.state not in (UpgradeState.WAITING, UpgradeState.RUNNING)

    def became(
        self, state: UpgradeState, now: datetime.datetime, reason: str | None = None
    ) -> "Upgrade":
        return msgspec.structs.replace(self, state=state, since=now, reason=reason)


class Promise(Record, frozen=True, kw_only=True):
    """What a pool's next host is expected to have."""

    template: str
    facts: Facts
    networking: Networking
    # It comes from one of the pool's hosts, and not from the flavor and the image.
    is_measured: bool = False


class Standby(Record, frozen=True, kw_only=True):
    """A pool's host that Nova can choose before it has joined."""

    promise: Promise
    # Among hosts of one size, the scheduler fills the lowest first.
    number: int
    # Set if the cloud has several, since only the workers behind it are in the right cell.
    gateway_url: str | None = None
    is_offered: bool = True
    # A worker has given Nova its queue and its inventory.
    is_registered: bool = False
    # A create has made the pool start it, and not the pool's size.
    is_for_creates: bool = False
    # It is ready, and the builds that have waited go on.
    is_released: bool = False
    # Why it will never be ready: a value of `common.standby.Limit`, and the words for its owner.
    failure_kind: str | None = None
    failure: str | None = None


class Host(Record, frozen=True, kw_only=True):
    """A delegated machine."""

    id: str
    zone_id: str
    project_id: str
    name: str
    created_at: datetime.datetime
    updated_at: datetime.datetime
    phase: Phase = Phase.DELEGATED
    # Rises with each change that the host's worker must act on.
    revision: int = 0

    parent_id: str | None = None
    parent: Parent | None = None
    depth: int = 1

    reserved_vcpus: int = 0
    reserved_memory_mb: int = 256
    reserved_disk_gb: int = 1
    cpu_ratio: float = 4.0
    memory_ratio: float = 1.0
    disk_ratio: float = 1.0
    wanted_attachment: str = "auto"
    networking: Networking | None = None
    # Servers of other projects than the zone's may open ports on its addresses.
    members_may_publish: bool = False
    disabled: bool = False
    emptying: Drain | None = None
    healing: Healing | None = None
    # Its containers with nothing to keep on their local disks, as `common.disposable` marks them.
    disposable: frozenset[str] | None = None
    upgrade: Upgrade | None = None
    # The controller has forced its service down, and lifts that when it returns.
    fenced: bool = False
    # The key that an administrator has approved for a trusted zone.
    approved_key: str | None = None
    pool_id: str | None = None
    template: str | None = None
    # Its pool no longer counts it, and reclaims it once it is empty.
    surplus: bool = False
    standby: Standby | None = None
    # A standby for which no parent has been asked. It is in no list, and counts against no quota.
    dormant: bool = False
    # How many admitted creates wait for the standby.
    waiting: int = 0

    key_fingerprint: str | None = None
    worker_id: str | None = None
    epoch: int = 0
    contested: bool = False
    connected: bool = False
    facts: Facts | None = None
    leftovers: Leftovers | None = None
    # By ID, whether it has a direct path to each of its peers. None if it has no table of ports.
    peers: dict[str, bool] | None = None
    stalls: tuple[Stall, ...] | None = None
    problem: str | None = None
    # The digest of the authorities that the host was last given.
    trust_digest: str | None = None

    # Breaches of the protocol, counted from the first of a run.
    offences: int = 0
    offending_since: datetime.datetime | None = None
    # Why it is quarantined, if it is.
    quarantine: str | None = None
    # When a second machine last showed this host's key.
    clone_seen_at: datetime.datetime | None = None

    status: Status = Status.PENDING
    conditions: tuple[Condition, ...] = ()

    def has(self, capability: Capability) -> bool:
        return self.facts is not None and capability in self.facts.capabilities

    @property
    def is_standby(self) -> bool:
        """Whether builds have to wait for it."""
        return self.standby is not None and not self.standby.is_released

    @property
    def is_offered(self) -> bool:
        """Whether it is a standby that the scheduler may choose."""
        is_wanted = self.is_standby and self.phase is Phase.DELEGATED and not self.disabled
        return is_wanted and bool(
            self.standby and self.standby.is_offered and self.standby.is_registered
        )

    @property
    def promised(self) -> "Host":
        """The host as the scheduler is to see it. Only a standby differs from its record."""
        if self.standby is None or self.standby.is_released:
            return self
        promise = self.standby.promise
        facts = self.facts or promise.facts
        return msgspec.structs.replace(self, facts=facts, networking=promise.networking)

    @property
    def needs_upgrade(self) -> bool:
        """Whether its agent is too old to be sent an image, a disk or a volume."""
        return self.facts is not None and not self.has(Capability.STREAMS)

    @property
    def is_approved(self) -> bool:
        return self.approved_key is not None and self.approved_key == self.key_fingerprint

    @property
    def uplinks(self) -> tuple[Uplink, ...]:
        return self.networking.uplinks if self.networking else ()

    @property
    def may_change_attachment(self) -> bool:
        """Whether the host has yet to join, or its owner asks for another attachment."""
        present = self.networking
        return (
            not present
            or present.is_provisional
            or present.wanted not in (None, self.wanted_attachment)
        )

    @property
    def parent_is_gone(self) -> bool:
        return self.parent is not None and self.parent.state is ParentState.GONE

    @property
    def is_being_emptied(self) -> bool:
        """Whether a drain, an evacuation or healing is taking all the servers that it can."""
        return self.healing is not None or (self.emptying is not None and not self.emptying.is_done)

    @property
    def keeps_disks(self) -> bool:
        return self.emptying is not None and self.emptying.keeps_disks and not self.parent_is_gone

    @property
    def is_kept(self) -> bool:
        """Whether its pool has finished with it, and keeps it only for the disks on it."""
        drain = self.emptying
        is_done = drain is not None and drain.is_done and drain.task is not Task.UNFENCE
        return is_done and self.keeps_disks and self.phase is Phase.DELEGATED

    def is_given_up(self, *tasks: Task) -> bool:
        """Whether it is lost and fenced, and its owner has asked for one of these."""
        is_asked = self.emptying is not None and self.emptying.task in tasks
        return is_asked and (self.fenced or self.parent_is_gone)

    @property
    def may_be_served(self) -> bool:
        return self.phase is not Phase.RETIRED and not self.parent_is_gone


class Tap(Record, frozen=True, kw_only=True):
    """How Neutron's driver wants a port plugged into the switch of a tunnel service's machine."""

    bridge: str
    datapath: str
    # By way of a Linux bridge, on which iptables enforces its security groups.
    is_hybrid: bool = False


class TunnelService(Record, frozen=True, kw_only=True):
    """A copy of the tunnel service."""

    # Its machine's name in Neutron.
    host: str
    expires_at: datetime.datetime
    # Since when it has kept its lease with a switch that passes frames.
    healthy_since: datetime.datetime | None = None
    # Why it has given up its ports, if it has.
    problem: str | None = None


class StorageClient(Record, frozen=True, kw_only=True):
    """An NBD server as storage knows it, with all that any worker needs to have it shut out."""

    # Cinder's driver_volume_type.
    kind: str
    address: str
    # The back end's own words for the storage. They hold no password.
    storage: dict[str, Any]


class VolumeExport(Record, frozen=True, kw_only=True):
    """A host's right to a volume, and the worker whose machine serves it."""

    volume_id: str
    host_id: str
    server_id: str
    worker_id: str
    # Of its ticket, in hexadecimal. It opens nothing without the host's key.
    secret: str
    # None while no NBD server runs. Empty if storage cannot shut that one out.
    clients: tuple[StorageClient, ...] | None = None


class PortBinding(Record, frozen=True, kw_only=True):
    """A child's port on a host. Written before Neutron is changed, and removed after."""

    port_id: str
    host_id: str
    server_id: str
    # What the host is told, less what changes while the server runs.
    port: Port
    device_owner: str
    # Whether the port was made beforehand, and so outlives the server.
    preserve: bool
    uplink_id: str | None = None
    trunk_id: str | None = None
    vlan: int | None = None
    # The ports below that allow this one's addresses, nearest first, and those addresses.
    carriers: tuple[str, ...] = ()
    paired: tuple[str, ...] = ()
    # Set while the port is without its server's ID, which joining a trunk needs.
    in_transit_since: datetime.datetime | None = None
    # Of a tunnel: the service that the port is bound to, and while its server runs its tap there.
    tunnel_host: str | None = None
    tap: Tap | None = None
    # The service that has lost the port by failing, and gets it back once it is healthy.
    tunnel_home: str | None = None
    revision: int = 0
    # In a live migration: the destination's binding until the switch, and the source's after it.
    other: "PortBinding | None" = None


class Event(Record, frozen=True, kw_only=True):
    """One thing that has happened to a zone, or to one of its hosts."""

    id: str
    created_at: datetime.datetime
    zone_id: str
    host_id: str | None
    # Of the zone, host or pool at the time, or a member's project ID.
    name: str
    type: str
    message: str
    # Of the request that did it. None for what nobody asked for.
    user_id: str | None = None
    user_name: str | None = None
    request_id: str | None = None


class Quota(Record, frozen=True, kw_only=True):
    """What one project may have."""

    zones: int
    hosts: int
    tokens: int
    pools: int
    zone_vcpus: int
    zone_memory_mb: int
    zone_disk_gb: int


def now() -> datetime.datetime:
    """UTC in whole seconds, which is what every database keeps."""
    return datetime.datetime.now(datetime.UTC).replace(microsecond=0)
