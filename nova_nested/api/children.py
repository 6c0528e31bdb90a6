"""Finding the servers that a caller may see on delegated hosts, with what their hosts say."""

import functools
import heapq
import itertools
from collections.abc import Iterator, Sequence
from concurrent import futures

from nova_nested.api.call import Call
from nova_nested.api.handlers.host import visible_host
from nova_nested.api.handlers.zone import visible_zone
from nova_nested.api.policies import host as host_policy
from nova_nested.api.policies import server as policy
from nova_nested.api.schemas import server as schema
from nova_nested.cloud import servers
from nova_nested.common import names
from nova_nested.common.worker_rpc import Reading
from nova_nested.db import hosts, leases, records, zones

# Keeps a query under the 8 KiB that web servers allow a request line.
_ZONES_A_QUERY = 50
_WORKERS_AT_ONCE = 16

_Child = tuple[servers.Server, records.Host]


def listed(call: Call, query: schema.ServerQuery, limit: int | None) -> list[schema.Server]:
    found = list(itertools.islice(_visible(call, query), limit))
    readings = _readings(call, found)
    return [_view(call, *each, readings.get(each[0].id, Reading())) for each in found]


def _visible(call: Call, query: schema.ServerQuery) -> Iterator[_Child]:
    @functools.cache
    def host_named(name: str | None) -> records.Host | None:
        with call.database.transaction() as connection:
            return hosts.get(connection, names.host_id_of(name) or "")

    project_id = call.listed_project(query, policy.LIST)
    searches = (
        servers.on_delegated_hosts(call.cloud, query.marker, **each)
        for each in _searches(call, query, project_id)
    )
    merged = heapq.merge(*searches, key=lambda each: each.id)
    for _, (server, *_) in itertools.groupby(merged, lambda each: each.id):
        if not (host := host_named(server.host)):
            continue
        asked = (
            *((query.zone_id, host.zone_id), (query.host_id, host.id)),
            *((query.name, server.name), (query.status, server.status)),
        )
        is_visible = server.tenant_id == project_id or call.may(host_policy.SHOW, host.project_id)
        if is_visible and all(wanted in (None, found) for wanted, found in asked):
            yield server, host


def _searches(
    call: Call, query: schema.ServerQuery, project_id: str | None
) -> list[dict[str, str]]:
    """Nova's filters, which together find them all."""
    own = {"project_id": project_id} if project_id else {}
    with call.database.transaction() as connection:
        if query.host_id:
            return [{"host": names.service_name(visible_host(call, connection, query.host_id).id)}]
        if query.zone_id:
            zone = visible_zone(call, connection, query.zone_id)
            return [_in([zone]) | ({} if call.may(host_policy.SHOW, zone.project_id) else own)]
        owned = zones.find(connection, project_id=project_id) if project_id else []
    starts = range(0, len(owned), _ZONES_A_QUERY)
    return [own, *(_in(owned[start : start + _ZONES_A_QUERY]) for start in starts)]


def _in(some: Sequence[records.Zone]) -> dict[str, str]:
    return {"availability_zone": f"^({'|'.join(each.availability_zone for each in some)})$"}


def _readings(call: Call, found: Sequence[_Child]) -> dict[str, Reading]:
    with call.database.transaction() as connection:
        live = leases.live_workers(connection)
    by_worker: dict[str, dict[str, list[str]]] = {}
    for server, host in found:
        if host.connected and host.worker_id and host.worker_id in live:
            by_worker.setdefault(host.worker_id, {}).setdefault(host.id, []).append(server.id)
    with futures.ThreadPoolExecutor(_WORKERS_AT_ONCE) as pool:
        answers = pool.map(call.measure, by_worker, by_worker.values())
        return {server_id: each for answer in answers for server_id, each in answer.items()}


def _view(
    call: Call, server: servers.Server, host: records.Host, reading: Reading
) -> schema.Server:
    sees_host, last, usage = call.may(host_policy.SHOW, host.project_id), reading.exit, None
    if taken := reading.consumption:
        usage = schema.Usage(
            cpu_percent=taken.millicores / 10,
            cpu_seconds=round(taken.cpu_nanoseconds / 1e9, 3),
            memory_mb=taken.memory_mb,
            disk_mb=taken.disk_mb,
            received_bytes=taken.rx_octets,
            sent_bytes=taken.tx_octets,
            uptime_seconds=taken.uptime_seconds,
        )
    return schema.Server(
        id=server.id,
        name=server.name,
        project_id=server.tenant_id,
        status=server.status,
        size=server.flavor.size,
        zone_id=host.zone_id,
        host_id=host.id if sees_host else None,
        host_name=host.name if sees_host else None,
        runtime=("container" if taken.is_container else "vm") if taken else None,
        usage=usage,
        exit_status=last.status if last else None,
        out_of_memory=bool(last and last.out_of_memory),
        restarts=last.restarts if last else 0,
    )
