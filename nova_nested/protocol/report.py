"""All that a host says of itself. On the operator's side only `sandbox` may read it."""

from typing import Annotated

from msgspec import Meta, field

from nova_nested.protocol.devices import Devices
from nova_nested.protocol.hardware import Hypervisor
from nova_nested.protocol.health import Health
from nova_nested.protocol.messages import (
    MAX_SERVERS,
    Exit,
    Message,
    Power,
    Size,
    Text,
    UpgradeOutcome,
    Uuid,
)
from nova_nested.protocol.peers import Addresses
from nova_nested.protocol.published_ports import BusyPorts, Publishers
from nova_nested.protocol.values import Word

# With a host's other servers, that many still fit one message.
MAX_EXITS = 1024
MAX_DISPOSABLE = 512


class Report(Message, frozen=True, omit_defaults=True):
    """The answer to Describe."""

    agent_version: Word
    architecture: Word
    size: Size
    runtimes: Annotated[tuple[Word, ...], Meta(max_length=16)]
    kvm: bool
    servers: Annotated[dict[Uuid, Power], Meta(max_length=MAX_SERVERS)]
    physical_networks: Annotated[tuple[Word, ...], Meta(max_length=64)] = ()
    aside: Annotated[tuple[Uuid, ...], Meta(max_length=MAX_SERVERS)] = ()
    # A later agent may have capabilities that are not known here.
    capabilities: Annotated[tuple[Word, ...], Meta(max_length=64)] = ()
    # Those among `servers` whose record is lost.
    damaged: Annotated[tuple[Uuid, ...], Meta(max_length=MAX_SERVERS)] = ()
    disk_pressure: bool = False
    exits: Annotated[dict[Uuid, Exit], Meta(max_length=MAX_EXITS)] = field(default_factory=dict)
    # Of the running containers that have a check.
    health: Annotated[dict[Uuid, Health], Meta(max_length=MAX_SERVERS)] = field(
        default_factory=dict
    )
    # Of running containers, whether the root holds nothing that must be kept.
    disposable: Annotated[dict[Uuid, bool], Meta(max_length=MAX_DISPOSABLE)] = field(
        default_factory=dict
    )
    hypervisor: Hypervisor | None = None
    last_upgrade: UpgradeOutcome | None = None
    # Where its peers may be able to reach it.
    addresses: Addresses = ()
    busy_ports: BusyPorts = ()
    publishers: Publishers = ()
    # As LimitPublishers has set it.
    sole_publisher: Text | None = None
    devices: Devices = ()
