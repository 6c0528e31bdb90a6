"""What a newer agent would give a host, and how far its upgrade is."""

import itertools
from typing import Any

from nova_nested.api.schemas import host as schema
from nova_nested.db import records
from nova_nested.protocol.messages import Capability

_GAINS = {
    Capability.STREAMS: "the streams in which images, disks and volumes travel",
    Capability.TUNNEL: "the attachment tunnel",
    Capability.PORT_QOS: "Neutron's QoS on bridge and address-pair",
    Capability.NEEDS_SYSTEM: "refusal of user data that an application would ignore",
    Capability.VOLUME_INVENTORY: "recovery of a volume that a server has lost",
    Capability.VOLUME_SERVER: "fixes that keep a container's data on its volumes",
    Capability.ROOT_USAGE: "the use of root volumes, and the exit status of stopped containers",
    Capability.VLAN_CHECK: "a check that the machine can make a trunk's VLANs",
    Capability.FEATURE_CHECK: "a check of the volumes and image formats that the machine can take",
    Capability.UPGRADE: "upgrades by one command, which roll back if they fail",
    Capability.DIRECT_PATHS: "direct paths between tunnelled servers",
    Capability.VOLUME_REDIAL: "volumes that reconnect without a worker, and show when they stall",
    Capability.RESIZE_IN_PLACE: "resizes on the same host that copy no disk",
    Capability.RESUMING: "transfers that resume after a cut",
    Capability.DIRECT_MOVES: "moves that go straight from host to host",
    Capability.LOCAL_DATA: "updates of containers that keep their local data",
    Capability.HEALTH: "health checks",
    Capability.NAMES: "containers that find their peers by name",
    Capability.PUBLISHED_PORTS: "containers' ports on the host's own addresses",
    Capability.LOGS: "logs with times, which can be followed",
    Capability.FILES: "copying files to and from containers",
    Capability.BACKUPS: "backups",
    Capability.DEVICES: "GPUs and other devices for its servers",
    Capability.PREFIXES: "allowed address pairs of servers on address-pair",
}
WITH_UPGRADES = (1, 7)


def lacking(facts: records.Facts | None) -> list[str]:
    """What the host would gain after its newest capability. An earlier gap is the machine's."""
    if facts is None:
        return []
    later = itertools.takewhile(lambda each: each not in facts.capabilities, reversed(Capability))
    return [_GAINS[each] for each in later if each in _GAINS][::-1]


def upgrade_fields(host: records.Host) -> dict[str, Any]:
    return {
        "allows_upgrades": host.has(Capability.UPGRADES_ALLOWED),
        "upgrade": host.upgrade and upgrade_view(host.upgrade),
    }


def upgrade_view(upgrade: records.Upgrade) -> schema.Upgrade:
    return schema.Upgrade(upgrade.state, upgrade.package.version, upgrade.reason, upgrade.since)
