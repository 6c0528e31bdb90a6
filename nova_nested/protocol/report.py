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
    """The host's description of itself, which answers Describe."""

    agent_version: Word
    architecture: Word
    size: Size
    # The runtimes that work on the machine.
    runtimes: Annotated[tuple[Word, ...], Meta(max_length=16)]
    kvm: bool
    # The state of each server, by its ID.
    servers: Annotated[dict[Uuid, Power], Meta(max_length=MAX_SERVERS)]
    # The physical networks for which the host has a bridge.
    physical_networks: Annotated[tuple[Word, ...], Meta(max_length=64)] = ()
    # The servers whose files SetAside has kept.
    aside: Annotated[tuple[Uuid, ...], Meta(max_length=MAX_SERVERS)] = ()
    # The host's capabilities and features. The worker ignores names that it does not know.
    capabilities: Annotated[tuple[Word, ...], Meta(max_length=64)] = ()
    # The servers in `servers` whose record is lost.
    damaged: Annotated[tuple[Uuid, ...], Meta(max_length=MAX_SERVERS)] = ()
    # The host's disk is nearly full.
    disk_pressure: bool = False
    exits: Annotated[dict[Uuid, Exit], Meta(max_length=MAX_EXITS)] = field(default_factory=dict)
    # The health of each running container that has a health check.
    health: Annotated[dict[Uuid, Health], Meta(max_length=MAX_SERVERS)] = field(
        default_factory=dict
    )
    # For each running container, true means that its root holds nothing that must be kept.
    disposable: Annotated[dict[Uuid, bool], Meta(max_length=MAX_DISPOSABLE)] = field(
        default_factory=dict
    )
    hypervisor: Hypervisor | None = None
    last_upgrade: UpgradeOutcome | None = None
    # The addresses at which other hosts may be able to reach this host.
    addresses: Addresses = ()
    # The ports on which the host's own programs listen.
    busy_ports: BusyPorts = ()
    # Projects whose servers publish ports. Two are enough to show that one is not the owner.
    publishers: Publishers = ()
    # The project that LimitPublishers has set.
    sole_publisher: Text | None = None
    devices: Devices = ()
