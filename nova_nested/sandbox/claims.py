"""What is believed of the things that a host says about itself."""

import dataclasses
from collections.abc import Iterable

from msgspec.structs import astuple

from nova_nested.common import names
from nova_nested.db import records
from nova_nested.protocol import messages
from nova_nested.protocol.messages import Size
from nova_nested.protocol.report import Report
from nova_nested.sandbox import hypervisors

_ARCHITECTURES = frozenset({"aarch64", "armv7l", "i686", "ppc64le", "s390x", "x86_64"})
# Times the highest overcommit ratio, this still fits Placement's integers.
_MOST_OF_ANYTHING = 20_000_000


@dataclasses.dataclass(frozen=True)
class Offer:
    """How much of one resource a host has, in Placement's terms."""

    total: int
    reserved: int
    ratio: float

    @property
    def largest(self) -> int:
        """The most that one server may take."""
        return self.total - self.reserved

    @property
    def capacity(self) -> int:
        return int(self.largest * self.ratio)


def room(quota: records.Quota, neighbours: Iterable[records.Host]) -> Size:
    """What the zone's quota leaves for one host, beside the zone's others."""
    left = [quota.zone_vcpus, quota.zone_memory_mb, quota.zone_disk_gb]
    for host in neighbours:
        left = [rest - offer.total for rest, offer in zip(left, offers(host).values(), strict=True)]
    return Size(*(min(max(rest, 0), _MOST_OF_ANYTHING) for rest in left))


def facts(report: Report, room: Size) -> records.Facts:
    known = report.architecture in _ARCHITECTURES
    return records.Facts(
        agent_version=report.agent_version,
        architecture=report.architecture if known else "unknown",
        size=Size(*map(min, astuple(report.size), astuple(room))),
        runtimes=tuple(sorted(names.RUNTIME_TRAITS.keys() & report.runtimes)) if known else (),
        kvm=report.kvm,
        physical_networks=tuple(sorted(set(report.physical_networks))),
        capabilities=tuple(
            each.value for each in messages.Capability if each in report.capabilities
        ),
        disk_pressure=report.disk_pressure,
        hypervisor=hypervisors.believed(report.hypervisor),
    )


def traits(host: records.Facts) -> frozenset[str]:
    runtimes = {names.RUNTIME_TRAITS[runtime] for runtime in host.runtimes}
    kvm = [names.KVM_TRAIT] if host.kvm else []
    return frozenset({names.HOST_TRAIT, *runtimes, *kvm, *hypervisors.traits(host.hypervisor)})


def offers(host: records.Host) -> dict[str, Offer]:
    """By standard resource class."""
    size = host.facts.size if host.facts else Size(0, 0, 0)
    if host.parent:
        size = _capped(size, host.parent.size)

    def offer(total: int, reserved: int, ratio: float) -> Offer:
        return Offer(total, min(reserved, total), ratio)

    return {
        "VCPU": offer(size.vcpus, host.reserved_vcpus, host.cpu_ratio),
        "MEMORY_MB": offer(size.memory_mb, host.reserved_memory_mb, host.memory_ratio),
        "DISK_GB": offer(size.disk_gb, host.reserved_disk_gb, host.disk_ratio),
    }


def capacity(host: records.Host) -> Size:
    return Size(*(offer.capacity for offer in offers(host).values()))


def _capped(size: Size, limit: Size) -> Size:
    """A limit of zero is no limit."""
    return Size(
        min(size.vcpus, limit.vcpus or size.vcpus),
        min(size.memory_mb, limit.memory_mb or size.memory_mb),
        min(size.disk_gb, limit.disk_gb or size.disk_gb),
    )
