"""Keeping a server that publishes ports off the hosts where it cannot have them.

Nova has each server's user data, and in a compute node's statistics what the host itself uses and
allows. Placement says where a server is going, from the moment that a scheduler has chosen.
"""

import collections
import datetime
import hashlib
import json
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import sqlalchemy as sa
from nova import context as nova_context
from nova import exception, objects
from nova.db.api import api as api_db
from nova.db.api import models as api_models
from nova.db.main import api as cell_db
from nova.db.main import models
from nova.scheduler.client import report
from oslo_utils import timeutils

from nova_nested.common import aggregate_metadata, host_ports, names, threads
from nova_nested.common.exceptions import Unusable
from nova_nested.scheduler import cells, lookup, room
from nova_nested.server_settings import container_config

# How long a new server waits for earlier ones that want the same port, and how early they can be.
_TURN_SECONDS, _STALE = 30, datetime.timedelta(seconds=60)
_MOST_PARSED = 16384
# By the digest of user data.
_PARSED: dict[bytes, frozenset[str]] = {}
_WAITING = api_models.BuildRequest
_DELEGATED = names.service_name("")
# An evacuation that is "done" still holds its old host.
_ENDED = ("cancelled", "completed", "confirmed", "error", "failed", "reverted")

_TAKEN = "The server's port {ports} is taken on {hosts}. Free it, or publish another."
_NOT_ALLOWED = (
    "The server has ports, which members may not publish on {hosts}. The zone's owner can allow "
    "it, with `openstack nested host set --members-may-publish`."
)
_TOO_OLD = (
    "The server has ports, and the agent is too old to publish ports on {hosts}. The zone's owner "
    "can upgrade it, with `openstack nested host upgrade`."
)


def avoid_taken(context: Any, spec: Any, among: list[Any], has_other_hosts: bool = False) -> None:
    """Rule out hosts of these zones' aggregates. Without other hosts, say so if none is left."""
    # A rebuild stays where it is, and a failure here would leave the server in ERROR.
    if not among or lookup.is_rebuild(spec):
        return
    server = lookup.existing_server(spec)
    if not (wanted := published(server.user_data) if server else _of_new(spec.instance_uuid)):
        return
    if server is None:
        threads.poll(lambda: not _has_unplaced_rival(spec, wanted), _TURN_SECONDS, 0.2)
    owners = {host: _owner_of(each) for each in among for host in each.hosts}
    candidates = _candidates(spec, server, among, owners.keys())
    refusals: dict[str, set[str]] = collections.defaultdict(set)
    taken: set[str] = set()
    for host, terms, held in _survey(candidates, spec.instance_uuid, wanted):
        if text := _refusal(terms, spec.project_id == owners[host], wanted & held):
            refusals[text].add(host)
            taken |= wanted & held
    left = candidates.difference(*refusals.values())
    if candidates and not has_other_hosts:
        _check_enough(spec, len(left), 1 if server else spec.num_instances, refusals, taken)
    # A host that has gained room since was not judged.
    spec.ignore_hosts = sorted({*(spec.ignore_hosts or ()), *(owners.keys() - left)})


def refusal_in_place(context: Any, server: Any, wanted: frozenset[str]) -> str | None:
    """Why a server cannot publish these ports on the host that it is on, if it cannot."""
    zone = lookup.zone_of(context, server.host)
    ((_, terms, held),) = _survey([server.host], server.uuid, wanted)
    text = _refusal(terms, zone is None or zone.owner == server.project_id, wanted & held)
    return text and text.format(ports=host_ports.listed(wanted & held), hosts="its host")


def one_to_a_host(states: Iterable[Any], spec: Any) -> list[Any]:
    """Leave out the hosts that another server of the same request has been given."""
    every = list(states)
    given = [
        each
        for each in every
        if names.host_id_of(each.host)
        and each.num_instances > int(getattr(each, "stats", {}).get("num_instances", 0))
    ]
    if given and _of_new(spec.instance_uuid):
        return [each for each in every if each not in given]
    return every


def published(user_data: str | None) -> frozenset[str]:
    """The host's ports that user data names."""
    if not user_data:
        return frozenset()
    if (known := _PARSED.get(digest := hashlib.sha256(user_data.encode()).digest())) is not None:
        return known
    try:
        settings = container_config.of_user_data(user_data)
    except Unusable:
        settings = None
    if len(_PARSED) >= _MOST_PARSED:
        _PARSED.clear()
    ports = settings.ports if settings else ()
    return _PARSED.setdefault(digest, frozenset(map(host_ports.name_of, ports)))


def _refusal(terms: host_ports.Terms, is_owner: bool, taken: Collection[str]) -> str | None:
    if not terms.is_able:
        return _TOO_OLD
    if not is_owner and not terms.members_may_publish:
        return _NOT_ALLOWED
    return _TAKEN if taken else None


def _check_enough(
    spec: Any, left: int, needed: int, refusals: Collection[str], taken: Collection[str]
) -> None:
    if left >= needed:
        return
    if left:
        reason = f"Each server needs a host of its own for its ports, and {left} can take one."
        raise exception.RequestFilterFailed(reason=f"{reason} Create no more than that.")
    hosts = "the named host" if lookup.named_destination(spec) else "the hosts that could take it"
    text = next(each for each in (_TAKEN, _NOT_ALLOWED, _TOO_OLD) if each in refusals)
    raise exception.RequestFilterFailed(
        reason=text.format(ports=host_ports.listed(taken), hosts=hosts)
    )


def _owner_of(aggregate: Any) -> str | None:
    zone = aggregate_metadata.ZoneMetadata.among([aggregate])
    return zone.owner if zone else None


def _candidates(spec: Any, server: Any, among: list[Any], hosts: Collection[str]) -> set[str]:
    """Those of the hosts that could take the server, but for its ports."""
    found = room.Request(spec, server).room(f"in:{','.join(each.uuid for each in among)}")
    roomy = set(hosts) if found is None else set(hosts) & set(map(names.service_name, found))
    named = lookup.named_destination(spec)
    return {each for each in roomy if named in (None, each)} - set(spec.ignore_hosts or ())


def _survey(
    hosts: Collection[str], server_id: str, wanted: frozenset[str]
) -> Iterator[tuple[str, host_ports.Terms, frozenset[str]]]:
    """Each host with its terms, and ports that are taken there, among them all the wanted ones.

    Placement is asked only about rivals that are on their way, and not about each host.
    """
    admin, placement = nova_context.get_admin_context(), report.report_client_singleton()
    # These first: a new server is in its cell before its request is deleted.
    holders = [
        (each["uuid"], each.get("user_data"), None, each["uuid"])
        for each in _waiting(admin, sa.true())
    ]
    stats: dict[str, dict[str, str]] = {}
    for cell in cells.of_hosts(hosts):
        with nova_context.target_cell(admin, objects.CellMapping.get_by_uuid(admin, cell)) as there:
            holders += _holders(there, list(hosts))
            stats |= _stats(there, list(hosts))
    held: dict[str, frozenset[str]] = collections.defaultdict(frozenset)
    for holder_id, user_data, host, consumer in holders:
        if holder_id != server_id and (clash := wanted & published(user_data)):
            claimed = consumer and placement.get_allocations_for_consumer(admin, consumer)
            for each in filter(None, (host, *map(names.service_name, claimed or ()))):
                held[each] |= clash
    for each in hosts:
        terms = host_ports.Terms.from_stats(stats.get(each, {}))
        yield each, terms, held[each] | terms.busy


def _has_unplaced_rival(spec: Any, wanted: frozenset[str]) -> bool:
    """Whether an earlier create wants one of the ports, and has yet to be given a host.

    Requests that are scheduled at once would all choose the same host, and Nova tries only three.
    """
    own = sa.select(_WAITING.id).where(_WAITING.instance_uuid == spec.instance_uuid)
    is_earlier = _WAITING.id < own.scalar_subquery()
    is_recent = _WAITING.created_at > timeutils.utcnow() - _STALE
    admin, placement = nova_context.get_admin_context(), report.report_client_singleton()
    return any(
        each.get("availability_zone") == spec.availability_zone
        and wanted & published(each.get("user_data"))
        and not placement.get_allocations_for_consumer(admin, each["uuid"])
        for each in _waiting(admin, is_earlier & is_recent)
    )


def _of_new(server_id: str) -> frozenset[str]:
    waiting = _waiting(nova_context.get_admin_context(), _WAITING.instance_uuid == server_id)
    return published(waiting[0].get("user_data") if waiting else None)


@api_db.context_manager.reader
def _waiting(context: Any, condition: Any) -> Any:
    """The fields of servers that are in no cell yet."""
    found = context.session.scalars(sa.select(_WAITING.instance).where(condition))
    return [json.loads(each)["nova_object.data"] for each in found if each]


@cell_db.pick_context_manager_reader
def _holders(context: Any, hosts: list[str]) -> Any:
    """The servers with user data that may be on the hosts.

    Each row has a server's ID and user data, and its host or else a consumer in Placement.
    """
    server, move = models.Instance, models.Migration

    def select(host: Any, consumer: Any) -> Any:
        query = sa.select(server.uuid, server.user_data, host.label("at"), consumer.label("by"))
        return query.where(server.deleted == 0, server.user_data.is_not(None))

    is_busy, unplaced = server.task_state.is_not(None), server.host.is_(None)
    # A move holds its server's old place. An evacuated server holds that itself.
    is_open = sa.and_(move.instance_uuid == server.uuid, move.status.not_in(_ENDED))
    leaving = is_open, move.deleted == 0, move.source_compute.in_(hosts)
    queries = (
        select(sa.null(), server.uuid).where(unplaced, is_busy | (server.vm_state == "building")),
        select(sa.null(), server.uuid).where(server.host.startswith(_DELEGATED), is_busy),
        select(server.host, sa.null()).where(server.host.in_(hosts)),
        select(sa.null(), move.uuid).where(*leaving),
        select(sa.null(), server.uuid).where(*leaving),
    )
    return [tuple(row) for each in queries for row in context.session.execute(each)]


@cell_db.pick_context_manager_reader
def _stats(context: Any, hosts: list[str]) -> Any:
    node = models.ComputeNode
    query = sa.select(node.host, node.stats).where(node.deleted == 0, node.host.in_(hosts))
    return {host: json.loads(stats or "{}") for host, stats in context.session.execute(query)}
