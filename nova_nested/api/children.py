"""Finding the servers that a caller may see on delegated hosts, with what their hosts say."""

import contextlib
import dataclasses
import functools
import heapq
import itertools
from collections.abc import Iterator, Sequence
from concurrent import futures

import msgspec

from nova_nested.api import errors, server_status
from nova_nested.api.call import Call
from nova_nested.api.handlers.host import visible_host
from nova_nested.api.handlers.zone import visible_zone
from nova_nested.api.policies import host as host_policy
from nova_nested.api.policies import server as policy
from nova_nested.api.schemas import server as schema
from nova_nested.cloud import servers
from nova_nested.common import names
from nova_nested.common.worker_rpc import Reading
from nova_nested.db import hosts, leases, members, records, zones

# Keeps a query under the 8 KiB that web servers allow a request line.
_ZONES_A_QUERY = 50
_WORKERS_AT_ONCE = 16
_WITH_EVERY_STATE = (1, 6)
_WITH_HEALTH = (1, 7)


@dataclasses.dataclass(frozen=True)
class _Child:
    server: servers.Server
    zone_id: str
    status: str
    host: records.Host | None = None
    # The worker that its host is connected to.
    worker_id: str | None = None


def listed(
    call: Call, query: schema.ServerQuery, limit: int | None, with_health: bool = False
) -> list[schema.Server]:
    return _views(call, list(itertools.islice(_visible(call, query), limit)), with_health)


def shown(call: Call, server: servers.Server) -> schema.Server | None:
    """One server, if the caller would find it in a list."""
    call.authorize(policy.LIST, call.project_id)
    if server.host:
        found = _placed(call, None, {"uuid": server.id}, call.project_id)
    elif call.may(policy.LIST, server.tenant_id):
        found = _unplaced(call, schema.ServerQuery(), server.tenant_id)
    else:
        return None
    child = next((each for each in found if each.server.id == server.id), None)
    return _views(call, [child], with_health=False)[0] if child else None


def _views(call: Call, found: Sequence[_Child], with_health: bool) -> list[schema.Server]:
    readings = _readings(call, found)
    views = [
        _view(call, each, readings.get(each.server.id, Reading()), with_health) for each in found
    ]
    accepted = records.MemberStatus.ACCEPTED
    with call.database.transaction() as connection:
        # A member's server shows only to that member, the zone's owner and administrators.
        joined = [
            member.project_id
            for zone_id in {e.zone_id for e in views if e.project_id != call.caller.project_id}
            for member in members.find(connection, zone_id=zone_id, status=accepted)
        ]
    return call.with_project_names(views, joined)


def _visible(call: Call, query: schema.ServerQuery) -> Iterator[_Child]:
    project_id = call.listed_project(query, policy.LIST)
    searches = _searches(call, query, project_id)
    # Read first, so that a server which gets its host meanwhile is in both lists, not in neither.
    waiting = sorted(_unplaced(call, query, project_id), key=_id_of)
    placed = (_placed(call, query.marker, each, project_id) for each in searches)
    for _, (child, *_) in itertools.groupby(heapq.merge(*placed, waiting, key=_id_of), _id_of):
        asked = (
            *((query.zone_id, child.zone_id), (query.host_id, child.host and child.host.id)),
            *((query.name, child.server.name), (query.status, child.status)),
        )
        if all(wanted in (None, found) for wanted, found in asked):
            yield child


def _id_of(child: _Child) -> str:
    return child.server.id


def _placed(
    call: Call, after: str | None, search: dict[str, str], project_id: str | None
) -> Iterator[_Child]:
    @functools.cache
    def host_named(name: str | None) -> records.Host | None:
        with call.database.transaction() as connection:
            return hosts.get(connection, names.host_id_of(name) or "")

    with call.database.transaction() as connection:
        live = leases.live_workers(connection)
    for server in servers.on_delegated_hosts(call.cloud, after, **search):
        if not (host := host_named(server.host)):
            continue
        if server.tenant_id == project_id or call.may(host_policy.SHOW, host.project_id):
            worker_id = host.worker_id if host.connected and host.worker_id in live else None
            status = server_status.shown(call, server, worker_id is not None)
            yield _Child(server, host.zone_id, status, host, worker_id)


def _unplaced(call: Call, query: schema.ServerQuery, project_id: str | None) -> Iterator[_Child]:
    """The project's servers that name a zone and are on no host. A member's are its own affair."""
    if query.host_id or call.microversion < _WITH_EVERY_STATE:
        return

    @functools.cache
    def zone_named(name: str) -> records.Zone | None:
        with call.database.transaction() as connection:
            for zone in zones.find(connection, availability_zone=name):
                with contextlib.suppress(errors.ApiError):
                    return visible_zone(call, connection, zone.id)
        return None

    projects = {project_id}
    if query.zone_id and project_id:
        with call.database.transaction() as connection:
            owner = visible_zone(call, connection, query.zone_id).project_id
        projects |= {owner} if call.may(host_policy.SHOW, owner) else set()
    for server in itertools.chain(*(servers.unplaced(call.cloud, each) for each in projects)):
        name = server.pinned_availability_zone
        if name and server.id > (query.marker or "") and (zone := zone_named(name)):
            yield _Child(server, zone.id, server.status)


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
    by_worker: dict[str, dict[str, list[str]]] = {}
    for child in found:
        if child.host and child.worker_id:
            its_hosts = by_worker.setdefault(child.worker_id, {})
            its_hosts.setdefault(child.host.id, []).append(child.server.id)
    with futures.ThreadPoolExecutor(_WORKERS_AT_ONCE) as pool:
        answers = pool.map(call.measure, by_worker, by_worker.values())
        return {server_id: each for answer in answers for server_id, each in answer.items()}


def _view(call: Call, child: _Child, reading: Reading, with_health: bool = False) -> schema.Server:
    server, last, usage = child.server, reading.exit, None
    host = child.host if child.host and call.may(host_policy.SHOW, child.host.project_id) else None
    is_new, root = call.microversion >= _WITH_EVERY_STATE, reading.root_volume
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
    if usage and is_new:
        used, size = (root.used_mb, root.size_mb) if root and not server.image else (None, None)
        usage = msgspec.structs.replace(usage, root_volume_used_mb=used, root_volume_size_mb=size)
    return schema.Server(
        id=server.id,
        name=server.name,
        project_id=server.tenant_id,
        status=child.status,
        size=server.local_size,
        zone_id=child.zone_id,
        host_id=host.id if host else None,
        host_name=host.name if host else None,
        runtime=("container" if taken.is_container else "vm") if taken else None,
        usage=usage,
        exit_status=last.status if last else None,
        out_of_memory=bool(last and last.out_of_memory),
        restarts=last.restarts if last else 0,
        boots_from_volume=not server.image if is_new else msgspec.UNSET,
        health=reading.health
        if with_health or call.microversion >= _WITH_HEALTH
        else msgspec.UNSET,
    )
