"""What is believed of the things that a host says about itself."""

import dataclasses
import functools
import operator
import types
from collections.abc import Iterable, Mapping

from msgspec.structs import astuple

from nova_nested.common import host_ports, names
from nova_nested.db import records
from nova_nested.protocol import messages
from nova_nested.protocol.features import Feature
from nova_nested.protocol.messages import Size
from nova_nested.protocol.report import Report
from nova_nested.sandbox import devices, features, hypervisors, peers, text

_ARCHITECTURES = frozenset({"aarch64", "armv7l", "i686", "ppc64le", "s390x", "x86_64"})
# Times the highest overcommit ratio, this still fits Placement's integers.
_MOST_OF_ANYTHING = 20_000_000
_LONGEST_FAILURE = 400
# In the order of a Size's fields.
_QUOTAS = ("zone_vcpus", "zone_memory_mb", "zone_disk_gb")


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

    def within(self, most: int) -> "Offer":
        """Overcommit goes first, so that the largest server stays as large as it can."""
        if self.capacity <= most:
            return self
        if most < self.largest:
            # Placement takes no total of 0, and keeps a resource that servers still hold.
            total = max(self.reserved + most, 1)
            return Offer(total, total - most, 1.0)
        # The half keeps rounding from taking one away.
        return Offer(self.total, self.reserved, round((most + 0.5) / self.largest, 12))


def room(quota: records.Quota, neighbours: Iterable[records.Host]) -> Size:
    """What the zone's quota leaves for one host, beside the zone's others."""
    left = [getattr(quota, name) for name in _QUOTAS]
    for host in neighbours:
        left = [rest - taken for rest, taken in zip(left, astuple(capacity(host)), strict=True)]
    return Size(*(max(rest, 0) for rest in left))


def quotas_reached(host: records.Host) -> dict[str, int]:
    """The names of those that keep the host from offering more, with what it offers of each."""
    if not host.facts or not host.facts.room:
        return {}
    each = zip(_QUOTAS, own_offers(host).values(), astuple(host.facts.room), strict=True)
    return {name: most for name, own, most in each if own.capacity and own.capacity >= most}


def zone_quotas_reached(hosts: Iterable[records.Host]) -> tuple[str, ...]:
    return tuple(sorted({name for host in hosts for name in quotas_reached(host)}))


def has_shrunk(before: records.Host, now: records.Host) -> bool:
    """Whether a claim has shrunk, and so leaves more of the zone's quota to the others."""
    return any(map(operator.gt, astuple(capacity(before)), astuple(capacity(now))))


def facts(report: Report, room: Size) -> records.Facts:
    known = report.architecture in _ARCHITECTURES
    has_devices = messages.Capability.DEVICES in report.capabilities
    device_groups, device_refusal = devices.believed(report.devices if has_devices else ())
    return records.Facts(
        agent_version=report.agent_version,
        architecture=report.architecture if known else "unknown",
        size=Size(*(min(each, _MOST_OF_ANYTHING) for each in astuple(report.size))),
        runtimes=tuple(sorted(names.RUNTIME_TRAITS.keys() & report.runtimes)) if known else (),
        kvm=report.kvm,
        physical_networks=tuple(sorted(set(report.physical_networks))),
        capabilities=tuple(
            each.value for each in messages.Capability if each in report.capabilities
        ),
        features=tuple(each.value for each in Feature if each in report.capabilities),
        disk_pressure=report.disk_pressure,
        hypervisor=hypervisors.believed(report.hypervisor),
        room=room,
        last_upgrade=_cleaned(report.last_upgrade),
        addresses=peers.believed_addresses(report.addresses),
        busy_ports=tuple(sorted({f"{number}/{kind}" for number, kind in report.busy_ports})),
        devices=device_groups,
        device_refusal=device_refusal,
    )


def _cleaned(outcome: messages.UpgradeOutcome | None) -> messages.UpgradeOutcome | None:
    if outcome is None or outcome.failure is None:
        return outcome
    return messages.UpgradeOutcome(outcome.id, text.clean(outcome.failure, _LONGEST_FAILURE))


def traits(host: records.Facts) -> frozenset[str]:
    runtimes = {names.RUNTIME_TRAITS[runtime] for runtime in host.runtimes}
    kvm = [names.KVM_TRAIT] if host.kvm else []
    lacks = [names.LACK_TRAITS[each] for each in features.lacking(host)]
    hardware = hypervisors.traits(host.hypervisor)
    return frozenset({names.HOST_TRAIT, *runtimes, *kvm, *lacks, *hardware})


def port_terms(host: records.Host) -> host_ports.Terms:
    busy = frozenset(host.facts.busy_ports if host.facts else ())
    is_able = host.has(messages.Capability.PUBLISHED_PORTS)
    return host_ports.Terms(is_able, host.members_may_publish, busy)


def offers(host: records.Host) -> Mapping[str, Offer]:
    """What a host offers by standard resource class, within the zone's quota."""
    return _offers_of(host, host.facts.room if host.facts else None)


def own_offers(host: records.Host) -> Mapping[str, Offer]:
    """What its size, its reserves and its ratios would give, if there were no quota."""
    return _offers_of(host, None)


def capacity(host: records.Host) -> Size:
    return Size(*(offer.capacity for offer in offers(host).values()))


def _offers_of(host: records.Host, room: Size | None) -> Mapping[str, Offer]:
    return _offers(
        host.facts.size if host.facts else Size(0, 0, 0),
        host.parent.size if host.parent else None,
        (host.reserved_vcpus, host.reserved_memory_mb, host.reserved_disk_gb),
        (host.cpu_ratio, host.memory_ratio, host.disk_ratio),
        room,
    )


# Each change of one host has the controller and a worker go through all of its zone's.
@functools.lru_cache(4096)
def _offers(
    size: Size,
    limit: Size | None,
    reserves: tuple[int, ...],
    ratios: tuple[float, ...],
    room: Size | None,
) -> Mapping[str, Offer]:
    totals = astuple(_capped(size, limit) if limit else size)
    made = list(map(Offer, totals, map(min, reserves, totals), ratios))
    if room:
        made = list(map(Offer.within, made, astuple(room)))
    return types.MappingProxyType(dict(zip(names.PREPAID_CLASSES, made, strict=True)))


def _capped(size: Size, limit: Size) -> Size:
    """Cap a size by a limit, in which zero is no limit."""
    return Size(
        min(size.vcpus, limit.vcpus or size.vcpus),
        min(size.memory_mb, limit.memory_mb or size.memory_mb),
        min(size.disk_gb, limit.disk_gb or size.disk_gb),
    )
