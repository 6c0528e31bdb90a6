"""Thousands of servers with ports on fake hosts, as copies of one real server's records.

Nova and Neutron would take two hours to make them here. The copies are in their databases, in
Placement's and in ours, but not in OVN's. A zone's share a group that admits its members.
"""

import contextlib
import ipaddress
import sqlite3
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from benchmarks import bench, fleet
from nova_nested.common import names
from nova_nested.lab import layout
from tests.functional import harness

_SUBNET = ipaddress.ip_network("10.64.0.0/16")
_NOT_COPIED = (
    *("instance_actions", "instance_id_mappings", "ovn_revision_numbers", "events"),
    *("ipallocationpools", "ipamallocationpools"),
)
_OF_PROVIDERS = {
    "resource_providers": "id",
    "inventories": "resource_provider_id",
    "allocations": "resource_provider_id",
}
_NUMBERS, _APART = ("id", "resource_provider_id", "root_provider_id"), 1_000_000
_DISABLED = "COMPUTE_STATUS_DISABLED"
_PORTS_TOLD = 'nested_compute_calls_total{request="SetPorts"}'

# What each text of the original becomes in one copy.
Swaps = Mapping[str, str]


def fill(make: harness.Maker, hosts: fleet.Fleet, each: int) -> list[Any]:
    """Give every host that many servers, of the project `other`. Return the security groups."""
    cloud, network, address = make.cloud, make.cloud.other.network, str(_SUBNET[-2])
    groups = {zone.id: network.create_security_group(name=zone.name) for zone in hosts.zones}
    for group in groups.values():
        network.create_security_group_rule(
            security_group_id=group.id, direction="ingress", remote_group_id=group.id
        )
    cloud.admin.network.create_subnet(
        network_id=cloud.network.id,
        ip_version=4,
        cidr=str(_SUBNET),
        is_dhcp_enabled=False,
        allocation_pools=[{"start": address, "end": address}],
    )
    zone, zones = hosts.zones[-1], {each.id: each for each in hosts.zones}
    make.member(zone)
    port = cloud.admin.network.create_port(
        network_id=cloud.network.id,
        project_id=cloud.other.current_project_id,
        fixed_ips=[{"ip_address": address}],
        security_group_ids=[groups[zone.id].id],
    )
    server = make.running(zone, "other", networks=[{"port": port.id}])
    harness.until(lambda: cloud.admin.network.get_port(port.id).status == "ACTIVE")
    original = names.host_id_of(server.compute_host) or ""
    copies = [
        {
            server.id: str(uuid.uuid4()),
            port.id: str(uuid.uuid4()),
            original: host.id,
            address: str(_SUBNET[number + 2]),
            port.mac_address: f"fa:16:3f:00:{number // 256:02x}:{number % 256:02x}",
            groups[zone.id].id: groups[host.zone_id].id,
            zone.availability_zone: zones[host.zone_id].availability_zone,
        }
        for number, host in enumerate(host for host in hosts.hosts for _ in range(each))
    ]
    marks = (server.id, port.id, address)
    for database in (bench.cell_of_children(cloud), "nova-api", "placement", "neutron"):
        _copy(cloud, database, marks, original, copies)
    by_host: dict[str, list[str]] = {}
    for swaps in copies:
        by_host.setdefault(swaps[original], []).append(swaps[server.id])
    # Ours come last, but before the hosts' reports, from which the worker would recover its own.
    before = fleet.gauge(_PORTS_TOLD)
    _copy(cloud, "nova-nested", marks, original, copies)
    hosts.give(by_host)
    harness.until(lambda: fleet.gauge(_PORTS_TOLD) >= before + len(copies), 1800)
    return list(groups.values())


@contextlib.contextmanager
def idle_services(cloud: harness.Cloud, count: int) -> Iterator[Callable[[bool], None]]:
    """Records of compute services with no node. Yields what shows or hides them."""
    with opened(cloud, "nova-cell1") as database:
        (row,) = database.execute("SELECT * FROM services WHERE binary = 'nova-compute'")
        for number in range(count):
            own = {"id": None, "uuid": str(uuid.uuid4()), "host": f"idle-{number}"}
            insert(database, "services", {**row, **own})

        def show(is_shown: bool) -> None:
            hide = "UPDATE services SET deleted = ? WHERE host LIKE 'idle-%'"
            database.execute(hide, [not is_shown])
            database.commit()

        yield show


@contextlib.contextmanager
def idle_providers(cloud: harness.Cloud, like: harness.Cloud) -> Iterator[Callable[[bool], None]]:
    """Placement's records of the other lab's delegated hosts. Yields what shows or hides them.

    They are disabled, as is usual for nodes that are not to get ordinary servers.
    """
    with opened(like, "placement") as source, opened(cloud, "placement") as database:
        rows = {
            table: source.execute(
                f"SELECT * FROM {table} WHERE {column} IN "
                f"(SELECT id FROM resource_providers WHERE name != '{layout.FAKE_COMPUTE}')"
            ).fetchall()
            for table, column in _OF_PROVIDERS.items()
        }
        (disabled,) = database.execute("SELECT id FROM traits WHERE name = ?", [_DISABLED])
        rows["resource_provider_traits"] = [
            {"resource_provider_id": each["id"], "trait_id": disabled["id"]}
            for each in rows["resource_providers"]
        ]
        for table, found in rows.items():
            database.execute(f"CREATE TEMP TABLE idle_{table} AS SELECT * FROM {table} LIMIT 0")
            for row in map(dict, found):
                moved = {key: row[key] + _APART for key in _NUMBERS if key in row}
                insert(database, f"idle_{table}", row | moved)

        def show(is_shown: bool) -> None:
            for table in rows:
                column = _OF_PROVIDERS.get(table, "resource_provider_id")
                database.execute(f"DELETE FROM {table} WHERE {column} > {_APART}")
                if is_shown:
                    database.execute(f"INSERT INTO {table} SELECT * FROM idle_{table}")
            database.commit()

        yield show


def _copy(
    cloud: harness.Cloud, name: str, marks: Sequence[str], host_id: str, copies: Sequence[Swaps]
) -> None:
    """Every row that has one of the marks as a value."""
    with opened(cloud, name) as database:
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        rows = [
            (table, dict(row))
            for (table,) in tables
            for row in database.execute(f'SELECT * FROM "{table}"').fetchall()
            if table not in _NOT_COPIED and any(each in marks for each in row)
        ]
        # The number by which this database knows each host.
        numbers = {
            column: dict(database.execute(f"SELECT uuid, id FROM {table}").fetchall())
            for column, table in (
                *(("compute_id", "compute_nodes"), ("resource_provider_id", "resource_providers")),
            )
            if any(column in row for _, row in rows)
        }
        for swaps in copies:
            for table, row in rows:
                new = {key: _swapped(value, swaps) for key, value in row.items()}
                new |= {key: of[swaps[host_id]] for key, of in numbers.items() if key in row}
                new |= {"id": None} if isinstance(row.get("id"), int) else {}
                if "uuid" in row and new["uuid"] == row["uuid"]:
                    new["uuid"] = str(uuid.uuid4())
                if "standard_attr_id" in row:
                    find = "SELECT * FROM standardattributes WHERE id = ?"
                    (shared,) = database.execute(find, [row["standard_attr_id"]])
                    new["standard_attr_id"] = insert(
                        database, "standardattributes", {**shared, "id": None}
                    )
                insert(database, table, new)


def _swapped(value: object, swaps: Swaps) -> object:
    for old, new in swaps.items() if isinstance(value, str) else ():
        value = str(value).replace(old, new)
    return value


def insert(database: sqlite3.Connection, table: str, row: Mapping[str, object]) -> int | None:
    columns, slots = ", ".join(f'"{each}"' for each in row), ", ".join("?" * len(row))
    statement = f'INSERT INTO "{table}" ({columns}) VALUES ({slots})'
    return database.execute(statement, [*row.values()]).lastrowid


@contextlib.contextmanager
def opened(cloud: harness.Cloud, name: str) -> Iterator[sqlite3.Connection]:
    path = cloud.lab.data / f"{name}.sqlite"
    with contextlib.closing(sqlite3.connect(path, timeout=60)) as database, database:
        database.row_factory = sqlite3.Row
        yield database
