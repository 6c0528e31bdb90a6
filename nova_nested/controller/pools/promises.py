"""What a pool's next host is expected to have, for its standbys to offer. No side effects."""

from msgspec.structs import astuple, replace

import nova_nested
from nova_nested.common import names, workloads
from nova_nested.db import records
from nova_nested.protocol.messages import Capability, Size
from nova_nested.sandbox import claims

# The kernel and the filesystem keep part of a flavor, which a host then does not report.
_KERNEL_MB, _MEMORY_SHARE, _DISK_SHARE = 64, 0.97, 0.95
# By either name that an image may give.
_ARCHITECTURES = {
    name: linux for linux, oci in workloads.OCI_ARCHITECTURES.items() for name in (linux, oci)
}
_UNBOOTED = "Its parent has yet to boot."
NOTHING = records.Promise(
    template="",
    facts=records.Facts(
        agent_version="", architecture="unknown", size=Size(0, 0, 0), runtimes=(), kvm=False
    ),
    networking=records.Networking(attachment="auto", reason=_UNBOOTED),
)


def estimated(pool: records.Pool, flavor: Size, architecture: str | None) -> records.Promise:
    """The promise of a pool that has had no host of its present flavor, image and network."""
    memory = max(int(flavor.memory_mb * _MEMORY_SHARE) - _KERNEL_MB, 0)
    disk = int((pool.root_volume_gb or flavor.disk_gb) * _DISK_SHARE)
    facts = records.Facts(
        agent_version=nova_nested.__version__,
        architecture=_ARCHITECTURES.get(str(architecture).lower(), "x86_64"),
        size=Size(flavor.vcpus, memory, disk),
        # The join script installs both. Which features they will have is left open.
        runtimes=tuple(sorted(names.RUNTIME_TRAITS)),
        kvm=False,
        capabilities=tuple(e.value for e in Capability if e is not Capability.FEATURE_CHECK),
    )
    is_routed = pool.wanted_attachment == names.ADDRESS_PAIR
    networking = records.Networking(
        attachment=pool.wanted_attachment,
        reason=_UNBOOTED,
        uplinks=(records.Uplink(port_id="", network_id=pool.network_id, mac=""),),
        has_tunnel=not is_routed,
    )
    return records.Promise(template=template_of(pool), facts=facts, networking=networking)


def measured(pool: records.Pool, host: records.Host) -> records.Promise | None:
    """The promise that a ready host gives for the next, if it is like the next."""
    is_alike = (host.template, host.wanted_attachment) == (pool.template, pool.wanted_attachment)
    if not (is_alike and host.facts and host.networking and host.status is records.Status.READY):
        return None
    size = Size(*(each.total for each in claims.own_offers(host).values()))
    facts = replace(host.facts, size=size, room=None, last_upgrade=None, addresses=())
    uplinks = tuple(
        replace(each, port_id="", mac="", addresses=(), free_pairs=None) for each in host.uplinks
    )
    return records.Promise(
        template=template_of(pool),
        facts=facts,
        networking=replace(host.networking, reason=_UNBOOTED, uplinks=uplinks),
        is_measured=True,
    )


def template_of(pool: records.Pool) -> str:
    return f"{pool.template} {pool.wanted_attachment}"


def of(pool: records.Pool) -> records.Promise | None:
    """The pool's promise, unless its owner has changed what that was made for."""
    return pool.promise if pool.promise and pool.promise.template == template_of(pool) else None


def capacity(pool: records.Pool) -> Size | None:
    """What a new host is expected to offer. None if that is unknown, or none of one resource."""
    if (promise := of(pool)) is None:
        return None
    offered = claims.capacity(replace(new_host(pool, ""), facts=promise.facts))
    return offered if all(astuple(offered)) else None


def new_host(pool: records.Pool, host_id: str) -> records.Host:
    now = records.now()
    return records.Host(
        id=host_id,
        zone_id=pool.zone_id,
        project_id=pool.project_id,
        name=f"{pool.name}-{host_id[:8]}",
        created_at=now,
        updated_at=now,
        wanted_attachment=pool.wanted_attachment,
        pool_id=pool.id,
        template=pool.template,
    )


def new_standby(
    pool: records.Pool, host_id: str, number: int, gateway_url: str | None = None
) -> records.Host:
    """A dormant host, which the plan's next round offers if the pool has room for it."""
    if pool.promise is None:
        raise ValueError(f"Pool {pool.id} does not know what its hosts offer.")
    standby = records.Standby(
        promise=pool.promise, number=number, gateway_url=gateway_url, is_offered=False
    )
    return replace(new_host(pool, host_id), standby=standby, dormant=True)
