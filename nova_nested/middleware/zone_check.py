"""Keeps a create that names an availability zone from slowing with the number of hosts.

To see whether that zone exists, Nova's compute API has its host API make an object of every service
in every cell. It is given one here that answers the same from two plain queries.
"""

from typing import Any

import nova.conf
import sqlalchemy as sa
from nova import context as nova_context
from nova import objects
from nova.db.api import api as api_db
from nova.db.api import models as api_models

from nova_nested.common import aggregate_metadata
from nova_nested.middleware import services

CONF = nova.conf.CONF


class ZoneLister:
    """Nova's host API, but for the one call by which its compute API looks for zones."""

    def __init__(self, host_api: Any) -> None:
        self._host_api = host_api

    def __getattr__(self, name: str) -> Any:
        return getattr(self._host_api, name)

    def service_get_all(self, context: Any, *arguments: Any, **options: Any) -> Any:
        """List one service for each zone and state, in place of all."""
        if arguments or options != {"set_zones": True, "all_cells": True}:
            return self._host_api.service_get_all(context, *arguments, **options)
        zones, found = _zones_by_host(context), set()
        for rows in services.read(context, ("host", "topic", "disabled")):
            for host, topic, disabled in (
                () if nova_context.is_cell_failure_sentinel(rows) else rows
            ):
                zone = CONF.internal_service_availability_zone
                if topic == "compute":
                    zone = ",".join(zones.get(host, ())) or CONF.default_availability_zone
                found.add((zone, bool(disabled)))
        return [objects.Service(availability_zone=zone, disabled=off) for zone, off in found]


def install(application: Any) -> None:
    """Install our zone check, unless another filter stands between ours and Nova's routes."""
    for route in getattr(getattr(application, "map", None), "matchlist", ()):
        if route.routepath in ("/servers", "/os-volumes_boot"):
            controller = getattr(route.defaults.get("controller"), "controller", None)
            compute = getattr(controller, "compute_api", None)
            if compute and not isinstance(compute.host_api, ZoneLister):
                compute.host_api = ZoneLister(compute.host_api)


@api_db.context_manager.reader
def _zones_by_host(context: Any) -> dict[str, set[str]]:
    member, item = api_models.AggregateHost, api_models.AggregateMetadata
    query = sa.select(member.host, item.value).where(
        member.aggregate_id == item.aggregate_id, item.key == aggregate_metadata.AVAILABILITY_ZONE
    )
    zones: dict[str, set[str]] = {}
    for host, zone in context.session.execute(query):
        zones.setdefault(host, set()).add(zone)
    return zones
