"""The resource providers of delegated hosts. A provider's UUID is its host's ID."""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import tenacity

from nova_nested.cloud import rest
from nova_nested.common import devices, names
from nova_nested.db import records
from nova_nested.protocol.messages import Size

# Keeps a query under the 8 KiB that web servers allow a request line.
_AGGREGATES_A_QUERY = 100
_ATTEMPTS = 5


def define_traits(cloud: rest.Cloud) -> None:
    known = cloud.placement.get("/traits", dict[str, list[str]], name="startswith:CUSTOM_NESTED_")
    for trait in names.TRAITS.difference(known["traits"]):
        cloud.placement.send("PUT", f"/traits/{trait}")


def remove_device_names(cloud: rest.Cloud, kept: Collection[str]) -> None:
    """Remove the other classes and traits of devices. Placement keeps those that a provider has."""
    unused = {"name": f"startswith:{devices.PREFIX}", "associated": "false"}
    traits = cloud.placement.get("/traits", dict[str, list[str]], **unused)["traits"]
    listed = cloud.placement.get("/resource_classes", dict[str, Any])["resource_classes"]
    for path, found in (("traits", traits), ("resource_classes", [e["name"] for e in listed])):
        for name in (each for each in found if each.startswith(devices.PREFIX)):
            if name not in kept:
                with contextlib.suppress(rest.Conflict, rest.NotFound):
                    cloud.placement.send("DELETE", f"/{path}/{name}")


def providers(cloud: rest.Cloud, **query: str) -> frozenset[str]:
    answer = cloud.placement.get("/resource_providers", dict[str, Any], **query)
    return frozenset(provider["uuid"] for provider in answer["resource_providers"])


def members(cloud: rest.Cloud, aggregates: Sequence[str]) -> frozenset[str]:
    return frozenset().union(*(providers(cloud, member_of=e) for e in _member_of(aggregates)))


def consumers(cloud: rest.Cloud, provider: str) -> frozenset[str]:
    """The servers and moves that hold resources on it."""
    with _unless_missing(provider):
        held = cloud.placement.get(f"/resource_providers/{provider}/allocations", dict[str, Any])
        return frozenset(held["allocations"])
    return frozenset()


@contextlib.contextmanager
def _unless_missing(provider: str) -> Iterator[None]:
    """Ignore a missing provider, but not a 404 from a proxy or a wrong endpoint."""
    try:
        yield
    except rest.NotFound as error:
        if error.response is None or provider.encode() not in error.response.content:
            raise


def usages(
    cloud: rest.Cloud, zones: Sequence[records.Zone], hosts: Sequence[records.Host]
) -> dict[str, Size]:
    """The vCPUs, memory and disk that servers and moves hold on each host of these zones."""
    return {host_id: size_of(held) for host_id, held in amounts(cloud, zones, hosts).items()}


def size_of(held: Mapping[str, int]) -> Size:
    classes = names.PREPAID_CLASSES.items()
    return Size(*(sum(held.get(name, 0) for name in both) for both in classes))


def amounts(
    cloud: rest.Cloud, zones: Sequence[records.Zone], hosts: Sequence[records.Host]
) -> dict[str, Mapping[str, int]]:
    """What is held of each resource class on each host of these zones, as a rule in one call.

    Placement sums up many providers only as candidates, so it is asked for those with a little of
    one resource, then of another. Any host that is still missing is asked for by itself.
    """
    used: dict[str, Mapping[str, int]] = {each.id: {} for each in hosts if not each.facts}
    zone_ids = {each.id: each.zone_id for each in hosts if each.facts}
    for is_prepaid in (False, True):
        alike = {z.id: z.aggregate_uuid for z in zones if z.prepaid == is_prepaid}
        for standard, prepaid in reversed(names.PREPAID_CLASSES.items()):
            missing = [alike.get(zone_ids[each]) for each in zone_ids.keys() - used.keys()]
            if len(aggregates := list(filter(None, missing))) > 1:
                used |= _used_by_candidates(cloud, prepaid if is_prepaid else standard, aggregates)
    for host_id in zone_ids.keys() - used.keys():
        used[host_id] = _used_on(cloud, host_id)
    return {host.id: used[host.id] for host in hosts}


def classes_in_use(cloud: rest.Cloud, provider: str) -> set[str]:
    return {name for name, amount in _used_on(cloud, provider).items() if amount}


def _used_on(cloud: rest.Cloud, provider: str) -> dict[str, int]:
    with _unless_missing(provider):
        path = f"/resource_providers/{provider}/usages"
        return dict(cloud.placement.get(path, dict[str, Any])["usages"])
    return {}


def _used_by_candidates(
    cloud: rest.Cloud, resource_class: str, aggregates: Iterable[str]
) -> dict[str, Mapping[str, int]]:
    found: dict[str, Mapping[str, int]] = {}
    for member_of in _member_of(sorted(set(aggregates))):
        query = {"resources": f"{resource_class}:1", "member_of": member_of}
        # A prepaid class is unknown until a host has offered it.
        with contextlib.suppress(rest.BadRequest):
            answer = cloud.placement.get("/allocation_candidates", dict[str, Any], **query)
            for provider, summary in answer["provider_summaries"].items():
                found[provider] = {n: each["used"] for n, each in summary["resources"].items()}
    return found


def _member_of(aggregates: Sequence[str]) -> Iterator[str]:
    for start in range(0, len(aggregates), _AGGREGATES_A_QUERY):
        yield "in:" + ",".join(aggregates[start : start + _AGGREGATES_A_QUERY])


def drop_allocations(cloud: rest.Cloud, provider: str, only: Iterable[str] | None = None) -> None:
    """Drop a provider's allocations, since an evacuated server holds its old host too."""
    held = consumers(cloud, provider)
    for consumer in held if only is None else held.intersection(only):
        document = cloud.placement.get(f"/allocations/{consumer}", dict[str, Any])
        if document["allocations"].pop(provider, None):
            cloud.placement.send("PUT", f"/allocations/{consumer}", document)


def set_trait(cloud: rest.Cloud, provider: str, trait: str, present: bool) -> None:
    _set_presence(cloud, provider, "traits", trait, present)


def add_to_aggregate(cloud: rest.Cloud, provider: str, aggregate: str) -> None:
    _set_presence(cloud, provider, "aggregates", aggregate, True)


def create_if_missing(cloud: rest.Cloud, provider: str) -> None:
    """Create a provider, with no inventory, unless it exists."""
    if not providers(cloud, uuid=provider):
        named = {"uuid": provider, "name": names.service_name(provider)}
        cloud.placement.send("POST", "/resource_providers", named)


def delete(cloud: rest.Cloud, provider: str) -> None:
    with contextlib.suppress(rest.NotFound):
        cloud.placement.send("DELETE", f"/resource_providers/{provider}")


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(rest.Conflict),
    stop=tenacity.stop_after_attempt(_ATTEMPTS),
    reraise=True,
)
def _set_presence(cloud: rest.Cloud, provider: str, field: str, item: str, present: bool) -> None:
    path = f"/resource_providers/{provider}/{field}"
    document = cloud.placement.get(path, dict[str, Any])
    if (item in document[field]) != present:
        document[field] = sorted({*document[field]} ^ {item})
        cloud.placement.send("PUT", path, document)
