"""Hosts, their join tokens and their servers."""

import datetime
import enum
from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType

from nova_nested.api.schemas.common import END, PRINTABLE, Id, Input, LateLinks, Link, ListQuery
from nova_nested.api.schemas.device import Devices
from nova_nested.common.join_script import Download
from nova_nested.db.records import Condition, UpgradeState
from nova_nested.protocol.features import Feature
from nova_nested.protocol.messages import Size

Name = Annotated[
    str,
    Meta(
        pattern=rf"^(?!\s){PRINTABLE}+(?<!\s){END}",
        max_length=255,
        description="one line of 1 to 255 characters, with no space at either end",
    ),
]
Reserve = Annotated[int, Meta(ge=0, lt=2**31, description="a whole number from 0 to 2147483647")]
Digest = Annotated[
    str,
    Meta(
        pattern=rf"^[0-9a-f]{{64}}{END}",
        description="the SHA-256, in hexadecimal, of the servers' IDs, sorted and joined by commas",
    ),
]
Fingerprint = Annotated[
    str,
    Meta(
        pattern=rf"^[0-9a-f]{{64}}{END}",
        description="a host's key_fingerprint: 64 hexadecimal digits in lower case",
    ),
]
Ratio = Annotated[float, Meta(ge=0.1, le=100, description="a number from 0.1 to 100")]


Attachment = Annotated[
    Literal["auto", "trunk", "address-pair", "bridge", "tunnel"],
    Meta(description="auto, trunk, address-pair, bridge, or since 1.4 tunnel"),
]


class _Settings(Input, frozen=True, kw_only=True):
    name: Name | UnsetType = UNSET
    reserved_vcpus: Reserve | UnsetType = UNSET
    reserved_memory_mb: Reserve | UnsetType = UNSET
    reserved_disk_gb: Reserve | UnsetType = UNSET
    cpu_ratio: Ratio | UnsetType = UNSET
    memory_ratio: Ratio | UnsetType = UNSET
    disk_ratio: Ratio | UnsetType = UNSET
    wanted_attachment: Attachment | UnsetType = UNSET
    # Since 1.7.
    members_may_publish: bool | UnsetType = UNSET


class HostChange(_Settings, frozen=True, kw_only=True):
    """The settings of a host to change."""

    quarantined: bool | UnsetType = UNSET
    disabled: bool | UnsetType = UNSET
    approved: bool | UnsetType = UNSET
    # Since 1.6, with an approval. It is refused unless the joined machine has this key.
    key_fingerprint: Fingerprint | UnsetType = UNSET


class NewHost(_Settings, frozen=True, kw_only=True):
    """A host to delegate."""

    zone_id: Id
    parent_id: Id | None = None


class Confirmation(Input, frozen=True, kw_only=True):
    """The servers that the caller has seen on a host, and agrees to lose the disks of."""

    # Since 1.6. The request is refused if the host's servers are not exactly those.
    servers_digest: Digest | None = None


class Reclaim(Confirmation, frozen=True, kw_only=True):
    """How to reclaim a host."""

    force: bool = False


class HostQuery(ListQuery, frozen=True, kw_only=True):
    """Which hosts to list."""

    pool_id: Id | None = None
    zone_id: Id | None = None
    parent_id: Id | None = None


class HostStatus(enum.StrEnum):
    """The one word that sums up a host's conditions. Before 1.6, EVACUATING shows as DRAINING."""

    PENDING = "PENDING"
    READY = "READY"
    UNAVAILABLE = "UNAVAILABLE"
    ERROR = "ERROR"
    DISABLED = "DISABLED"
    DRAINING = "DRAINING"
    EVACUATING = "EVACUATING"
    RECLAIMING = "RECLAIMING"


class Upgrade(msgspec.Struct, frozen=True):
    """An upgrade of a host's agent."""

    state: UpgradeState
    version: str | None
    # Why it has failed, or was skipped.
    reason: str | None
    since: datetime.datetime


class HostUpgrade(msgspec.Struct, frozen=True):
    """A host, with the upgrade that was asked for."""

    id: str
    name: str
    upgrade: Upgrade


class Upgrades(msgspec.Struct, frozen=True):
    """The answer to a request for upgrades. Each host shows from then on how far its own is."""

    hosts: list[HostUpgrade]


class Path(enum.StrEnum):
    """How frames go to a peer. It is unknown while the host is not connected to the cloud."""

    DIRECT = "direct"
    RELAY = "relay"
    UNKNOWN = "unknown"


class Peer(msgspec.Struct, frozen=True):
    """Another host of the zone that has a tunnelled server on a network of this host's."""

    id: str
    name: str
    path: Path


class Host(msgspec.Struct, frozen=True, kw_only=True):
    """A delegated host."""

    id: str
    name: str
    zone_id: str
    project_id: str
    parent_id: str | None
    depth: int
    compute_host: str
    status: HostStatus
    conditions: tuple[Condition, ...]
    quarantined: bool
    disabled: bool
    approved: bool
    pool_id: str | None
    architecture: str | None
    runtimes: tuple[str, ...]
    # Since 1.7. Of its runtimes. A feature that an older agent does not probe is in neither.
    features: list[Feature] | UnsetType = UNSET
    missing_features: list[Feature] | UnsetType = UNSET
    agent_version: str | None
    capacity: Size
    wanted_attachment: str
    attachment: str | None
    attachment_reason: str | None
    # The networks that it can take a server on. Null stands for all.
    networks: list[str] | None
    # How many more addresses its parent's ports can allow. Null is no limit.
    free_addresses: int | None
    reserved_vcpus: int
    reserved_memory_mb: int
    reserved_disk_gb: int
    cpu_ratio: float
    memory_ratio: float
    disk_ratio: float
    created_at: datetime.datetime
    updated_at: datetime.datetime
    # Since 1.5. The first two are null while Placement does not answer.
    used: Size | UnsetType | None = UNSET
    free: Size | UnsetType | None = UNSET
    # Whether its parent is a node of Ironic.
    bare_metal: bool | UnsetType = UNSET
    # What a newer agent would add.
    agent_lacks: list[str] | UnsetType = UNSET
    # Since 1.6. Null if the caller may not learn it, or Keystone does not give it.
    project_name: str | UnsetType | None = UNSET
    # Since 1.6. The SHA-256 of the public key of the machine that has joined, if one has.
    key_fingerprint: str | UnsetType | None = UNSET
    # Since 1.6. Why `used` and `free` are null, if Placement is the cause.
    usage_error: str | UnsetType | None = UNSET
    # Since 1.7. Whether the machine's owner lets the cloud upgrade the agent.
    allows_upgrades: bool | UnsetType = UNSET
    # Since 1.7. The last upgrade that was asked for.
    upgrade: Upgrade | UnsetType | None = UNSET
    # Since 1.7. As the host has last reported them.
    peers: list[Peer] | UnsetType = UNSET
    # Since 1.7. Whether other projects' servers may publish ports on its addresses.
    members_may_publish: bool | UnsetType = UNSET
    # Since 1.7.
    devices: list[Devices] | UnsetType = UNSET


class HostWithToken(Host, frozen=True, kw_only=True):
    """A host, with a join token that is shown only this once."""

    join_token: str
    join_token_expires_at: datetime.datetime
    agent_package: str | None
    # Since 1.7. Null until the operator has built the agent's package.
    agent_download: Download | UnsetType | None = UNSET


class Hosts(msgspec.Struct, frozen=True):
    """A page of hosts."""

    hosts: list[Host]
    links: list[Link]


class Child(msgspec.Struct, frozen=True):
    """A server on a host."""

    id: str
    name: str
    project_id: str
    # Nova's. Since 1.6, UNKNOWN for one that was running when the host was last connected.
    status: str
    size: Size


class Children(msgspec.Struct, frozen=True):
    """The servers on a host."""

    servers: list[Child]
    links: LateLinks = UNSET


class DrainStep(msgspec.Struct, frozen=True):
    """What a drain would do to one server."""

    id: str
    name: str
    status: str
    # Why it would be stopped for its move. Null if it moves live, or is not running.
    stop_reason: str | None
    # Since 1.7. Why it could not move now, and what to do. Null if it could, or was not checked.
    obstacle: str | UnsetType | None = UNSET
    # Since 1.7. False if the scheduler did not answer in time.
    is_checked: bool | UnsetType = UNSET
    # Since 1.7. A drain that a person asks for moves a pinned server too.
    is_pinned: bool | UnsetType = UNSET


class DrainPlan(msgspec.Struct, frozen=True):
    """What a drain would do to a host's servers."""

    servers: list[DrainStep]
    links: LateLinks = UNSET
