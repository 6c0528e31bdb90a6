"""Reading a zone's members and hosts from its second aggregate, only as far as each use needs."""

import json
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from nova import context as nova_context
from nova.db.api import api as api_db
from nova.db.api import models

from nova_nested.common import zone_details
from nova_nested.common.aggregate_metadata import Lineage, Reach, ZoneMetadata
from nova_nested.common.zone_details import ZoneDetails

_AGGREGATE, _ITEM = models.Aggregate, models.AggregateMetadata


def admits(zone: ZoneMetadata, project_id: str | None) -> bool:
    """Whether a project may use the zone. A zone without an owner admits nobody."""
    return bool(admitting([zone], project_id))


def admitting(zones: Iterable[ZoneMetadata], project_id: str | None) -> list[ZoneMetadata]:
    """Those of the zones that a project may use."""
    owned = [each for each in zones if each.owner]
    found = [each for each in owned if each.public or each.owner == project_id]
    if len(found) == len(owned) or not project_id:
        return found
    key = zone_details.MEMBER + project_id
    query = sa.select(_AGGREGATE.uuid, _ITEM.key).where(_AGGREGATE.id == _ITEM.aggregate_id)
    # MariaDB also matches other cases and trailing spaces.
    joined = {uuid for uuid, its in _rows(query.where(_ITEM.key == key)) if its == key}
    return [e for e in owned if e.public or e.owner == project_id or e.details in joined]


def host_ids(zone: ZoneMetadata) -> set[str]:
    return set(_read(zone, _under(zone_details.REACH)).reaches)


def reach_of(zone: ZoneMetadata, host_id: str) -> Reach | None:
    """The networks of one of the zone's hosts. None if the zone has no such host."""
    key = zone_details.REACH + host_id
    return _read(zone, _ITEM.key == key).reaches.get(host_id) if key.isascii() else None


def limited_reaches(zone: ZoneMetadata) -> dict[str, Reach]:
    """By host ID, for the hosts that do not reach every network."""
    return dict(_read(zone, _under(zone_details.REACH), _ITEM.value != Reach().text).reaches)


def distinct_reaches(zone: ZoneMetadata) -> list[Reach]:
    query = sa.select(_ITEM.value).where(_of(zone), _under(zone_details.REACH)).distinct()
    return [Reach(text) for (text,) in _rows(query)]


def lineages(zone: ZoneMetadata) -> dict[str, Lineage]:
    """By host ID, for the hosts that have a parent."""
    return dict(_read(zone, _under(zone_details.LINEAGE)).lineages)


def standing_on(zone: ZoneMetadata, server_id: str) -> set[str]:
    """The IDs of the zone's hosts that are this server, or stand on it."""
    found = _read(zone, _under(zone_details.LINEAGE), _ITEM.value.contains(server_id)).lineages
    return {host_id for host_id, lineage in found.items() if server_id in lineage.parents}


def is_emptying(zone: ZoneMetadata, host_id: str) -> bool:
    """Whether a drain, an evacuation or healing is emptying the host."""
    return bool(_read(zone, _ITEM.key == zone_details.EMPTYING + host_id).emptying)


def host_that_is(server_id: str) -> str | None:
    """The ID of the host whose parent is this server, in any zone."""
    key = zone_details.PARENT + server_id
    found = _rows(sa.select(_ITEM.value).where(_ITEM.key == key).order_by(_ITEM.id.desc()))
    return str(found[0][0]) if found else None


def find_host(zone: ZoneMetadata, name_or_id: str) -> str | None:
    """The ID of the zone's host that has this ID, or else this name."""
    if reach_of(zone, name_or_id.lower()):
        return name_or_id.lower()
    saved = _read(zone, _under(zone_details.HOST_SETTINGS)).host_settings
    return next((key for key, text in saved.items() if _name_in(text) == name_or_id), None)


def _name_in(settings: str) -> object:
    try:
        return json.loads(settings)["name"]
    except (ValueError, KeyError, TypeError):
        return None


def _under(prefix: str) -> Any:
    return _ITEM.key.startswith(prefix)


def _of(zone: ZoneMetadata) -> Any:
    return _ITEM.aggregate_id.in_(sa.select(_AGGREGATE.id).where(_AGGREGATE.uuid == zone.details))


def _read(zone: ZoneMetadata, *conditions: Any) -> ZoneDetails:
    query = sa.select(_ITEM.key, _ITEM.value).where(_of(zone), *conditions)
    return ZoneDetails.from_metadata(dict(_rows(query)))


def _rows(query: Any) -> list[Any]:
    context = nova_context.get_admin_context()
    with api_db.context_manager.reader.using(context) as session:
        return list(session.execute(query))
