"""Reading a zone's aggregates, and adding a delegated host to its zone's.

Nova's own calls read the product of an aggregate's hosts and items, up to three times. Nova also
refuses a host that has servers, as one has that was taken out by hand as a server arrived.
"""

import contextlib
from typing import Any

from nova import availability_zones
from nova import context as nova_context
from nova.compute import utils as compute_utils
from nova.objects import fields
from nova.policies import aggregates as aggregate_policies
from nova.scheduler.client import query
from oslo_db import exception as db_errors

from nova_nested.common import aggregate_metadata, names
from nova_nested.middleware import cells
from nova_nested.middleware.exchange import Exchange, answer
from nova_nested.scheduler import aggregates, details


def show(exchange: Exchange) -> Any:
    """Show an aggregate by its UUID."""
    context = exchange.context
    if not context.can(aggregate_policies.POLICY_ROOT % "show", {}, fatal=False):
        return None
    if not (found := aggregates.get(context, exchange.match["id"])):
        return None
    shown = ("id", "uuid", "name", "hosts", "metadata")
    return answer(aggregate={name: getattr(found, name) for name in shown})


def enrol_host(exchange: Exchange) -> Any:
    """Add a host that the zone lists, and that is in no other zone. Any other case is Nova's."""
    context, host_id = exchange.context, exchange.match["host_id"]
    host, admin = names.service_name(host_id), nova_context.get_admin_context()
    if not context.can(aggregate_policies.POLICY_ROOT % "add_host", {}, fatal=False):
        return None
    if not names.host_id_of(host) or not (aggregate := aggregates.get(admin, exchange.match["id"])):
        return None
    zone = aggregate_metadata.ZoneMetadata.among([aggregate])
    if not zone or not zone.availability_zone or not details.reach_of(zone, host_id):
        return None
    others = (e for e in aggregates.of_host(admin, host, with_hosts=False) if e.id != aggregate.id)
    if any(each.availability_zone for each in others) or not cells.map_host(admin, host):
        return None
    if host not in aggregate.hosts:
        _notify(context, aggregate, host, fields.NotificationPhase.START)
        with contextlib.suppress(db_errors.DBDuplicateEntry):
            aggregates.add_host(admin, aggregate.id, host)
        aggregate.hosts.append(host)
        query.SchedulerQueryClient().update_aggregates(context, [aggregate])
        availability_zones.update_host_availability_zone_cache(admin, host, zone.availability_zone)
        _notify(context, aggregate, host, fields.NotificationPhase.END)
    return answer(host=host)


def _notify(context: Any, aggregate: Any, host: str, phase: str) -> None:
    payload = {"aggregate_id": aggregate.id, "name": aggregate.name, "host_name": host}
    compute_utils.notify_about_aggregate_update(context, f"addhost.{phase}", payload)
    action = fields.NotificationAction.ADD_HOST
    compute_utils.notify_about_aggregate_action(context, aggregate, action, phase)
