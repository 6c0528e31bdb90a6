"""The resource providers of delegated hosts. A provider's UUID is its host's ID."""

import contextlib
from collections.abc import Sequence
from typing import Any

import tenacity

from nova_nested.cloud import rest
from nova_nested.common import names

# Keeps a query under the 8 KiB that web servers allow a request line.
_AGGREGATES_A_QUERY = 100
_ATTEMPTS = 5


def define_traits(cloud: rest.Cloud) -> None:
    known = cloud.placement.get("/traits", dict[str, list[str]], name="startswith:CUSTOM_NESTED_")
    for trait in names.TRAITS.difference(known["traits"]):
        cloud.placement.send("PUT", f"/traits/{trait}")


def providers(cloud: rest.Cloud, **query: str) -> frozenset[str]:
    answer = cloud.placement.get("/resource_providers", dict[str, Any], **query)
    return frozenset(provider["uuid"] for provider in answer["resource_providers"])


def members(cloud: rest.Cloud, aggregates: Sequence[str]) -> frozenset[str]:
    found: set[str] = set()
    for start in range(0, len(aggregates), _AGGREGATES_A_QUERY):
        some = aggregates[start : start + _AGGREGATES_A_QUERY]
        found |= providers(cloud, member_of="in:" + ",".join(some))
    return frozenset(found)


def consumers(cloud: rest.Cloud, provider: str) -> frozenset[str]:
    """The servers and moves that hold resources on it."""
    try:
        held = cloud.placement.get(f"/resource_providers/{provider}/allocations", dict[str, Any])
    except rest.NotFound as error:
        if error.response is None or provider.encode() not in error.response.content:
            raise
        return frozenset()
    return frozenset(held["allocations"])


def usage(cloud: rest.Cloud, provider: str) -> dict[str, int]:
    """By standard resource class, also in a prepaid zone."""
    used = cloud.placement.get(f"/resource_providers/{provider}/usages", dict[str, Any])["usages"]
    return {name: used.get(name, 0) + used.get(n, 0) for name, n in names.PREPAID_CLASSES.items()}


def drop_allocations(cloud: rest.Cloud, provider: str) -> None:
    """An evacuated server holds both its hosts until the old one returns, which it may never."""
    for consumer in consumers(cloud, provider):
        document = cloud.placement.get(f"/allocations/{consumer}", dict[str, Any])
        if document["allocations"].pop(provider, None):
            cloud.placement.send("PUT", f"/allocations/{consumer}", document)


def set_trait(cloud: rest.Cloud, provider: str, trait: str, present: bool) -> None:
    _set_presence(cloud, provider, "traits", trait, present)


def add_to_aggregate(cloud: rest.Cloud, provider: str, aggregate: str) -> None:
    _set_presence(cloud, provider, "aggregates", aggregate, True)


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
