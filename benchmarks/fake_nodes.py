"""Nova's own cost of many nodes, from copies of the records of the lab's fake compute node."""

import contextlib
import datetime
import sqlite3
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from benchmarks import copies
from nova_nested.lab import layout
from tests.functional import harness

_PREFIX = "copy-of-fake-"
_DISABLED = "COMPUTE_STATUS_DISABLED"


@contextlib.contextmanager
def disabled_providers(cloud: harness.Cloud, count: int) -> Iterator[None]:
    """Add that many disabled providers, which only Placement knows."""
    with _providers(cloud, _new_nodes(count), is_disabled=True):
        yield


@contextlib.contextmanager
def in_one_aggregate(cloud: harness.Cloud, count: int) -> Iterator[Callable[[], str]]:
    """Make an availability zone of that many nodes, all of which are candidates for a create.

    The real node is the emptiest, so Nova's weighers choose it. This yields a function that gives
    the copies a heartbeat, and returns the zone's name.
    """
    nodes, name, compute = _new_nodes(count - 1), harness.unique("fake"), cloud.admin.compute
    aggregate = compute.create_aggregate(name=name)
    hosts = [layout.FAKE_COMPUTE, *nodes]

    def beat() -> str:
        now = f"{datetime.datetime.now(datetime.UTC):%Y-%m-%d %H:%M:%S.%f}"
        with copies.opened(cloud, "nova-cell1") as cell:
            cell.execute(f"UPDATE services SET last_seen_up = ? WHERE {_copied('host')}", [now])
        return name

    with contextlib.ExitStack() as undo:
        undo.callback(compute.delete_aggregate, aggregate)
        undo.enter_context(_providers(cloud, nodes, is_disabled=False))
        undo.callback(_remove_nodes, cloud, aggregate)
        _add_nodes(cloud, nodes)
        with copies.opened(cloud, "nova-api") as api:
            for each in hosts:
                copies.insert(api, "aggregate_hosts", {"host": each, "aggregate_id": aggregate.id})
        with copies.opened(cloud, "placement") as placement:
            number = copies.insert(placement, "placement_aggregates", {"uuid": aggregate.uuid})
            placement.execute(
                "INSERT INTO resource_provider_aggregates (resource_provider_id, aggregate_id) "
                f"SELECT id, ? FROM resource_providers WHERE name = ? OR {_copied('name')}",
                [number, layout.FAKE_COMPUTE],
            )
        # Through the API, so that the scheduler learns of the hosts.
        compute.set_aggregate_metadata(aggregate, {"availability_zone": name})
        yield beat


def _new_nodes(count: int) -> dict[str, str]:
    """Their UUIDs, by their names."""
    return {f"{_PREFIX}{number}": str(uuid.uuid4()) for number in range(count)}


def _copied(column: str) -> str:
    return f"{column} LIKE '{_PREFIX}%'"


def _original(database: sqlite3.Connection, table: str, column: str) -> dict[str, object]:
    """The real node's row, without its number."""
    found = database.execute(f"SELECT * FROM {table} WHERE {column} = ?", [layout.FAKE_COMPUTE])
    return {**found.fetchall()[-1], "id": None}


def _add_nodes(cloud: harness.Cloud, nodes: Mapping[str, str]) -> None:
    with copies.opened(cloud, "nova-cell1") as cell:
        service, node = (_original(cell, each, "host") for each in ("services", "compute_nodes"))
        node |= {"free_ram_mb": 1, "free_disk_gb": 1, "vcpus_used": node["vcpus"]}
        for name, node_id in nodes.items():
            own = {"host": name, "uuid": str(uuid.uuid4())}
            number = copies.insert(cell, "services", service | own)
            own |= {"uuid": node_id, "hypervisor_hostname": name}
            copies.insert(cell, "compute_nodes", node | own | {"service_id": number})
    with copies.opened(cloud, "nova-api") as api:
        mapping = _original(api, "host_mappings", "host")
        for name in nodes:
            copies.insert(api, "host_mappings", mapping | {"host": name})


def _remove_nodes(cloud: harness.Cloud, aggregate: Any) -> None:
    with copies.opened(cloud, "nova-api") as api:
        api.execute("DELETE FROM aggregate_hosts WHERE aggregate_id = ?", [aggregate.id])
        api.execute(f"DELETE FROM host_mappings WHERE {_copied('host')}")
    with copies.opened(cloud, "nova-cell1") as cell:
        for table in ("compute_nodes", "services"):
            cell.execute(f"DELETE FROM {table} WHERE {_copied('host')}")
    with copies.opened(cloud, "placement") as placement:
        its = "aggregate_id IN (SELECT id FROM placement_aggregates WHERE uuid = ?)"
        placement.execute(f"DELETE FROM resource_provider_aggregates WHERE {its}", [aggregate.uuid])


@contextlib.contextmanager
def _providers(cloud: harness.Cloud, nodes: Mapping[str, str], is_disabled: bool) -> Iterator[None]:
    """Copy the real node's provider. A disabled one has no other trait."""
    with copies.opened(cloud, "placement") as placement:
        provider = _original(placement, "resource_providers", "name")
        its = "resource_provider_id = ?", [provider["root_provider_id"]]
        rows = {
            table: placement.execute(f"SELECT * FROM {table} WHERE {its[0]}", its[1]).fetchall()
            for table in ("inventories", "resource_provider_traits")
        }
        if is_disabled:
            trait = "SELECT id AS trait_id FROM traits WHERE name = ?"
            rows["resource_provider_traits"] = placement.execute(trait, [_DISABLED]).fetchall()
        for name, node_id in nodes.items():
            own = {"name": name, "uuid": node_id}
            number = copies.insert(placement, "resource_providers", provider | own)
            for table, found in rows.items():
                for row in map(dict, found):
                    row.pop("id", None)
                    copies.insert(placement, table, row | {"resource_provider_id": number})
        placement.execute(
            f"UPDATE resource_providers SET root_provider_id = id WHERE {_copied('name')}"
        )
    try:
        yield
    finally:
        with copies.opened(cloud, "placement") as placement:
            numbers = f"SELECT id FROM resource_providers WHERE {_copied('name')}"
            for table in rows:
                placement.execute(f"DELETE FROM {table} WHERE resource_provider_id IN ({numbers})")
            placement.execute(f"DELETE FROM resource_providers WHERE {_copied('name')}")
