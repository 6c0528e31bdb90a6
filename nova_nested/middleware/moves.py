"""Refuses a resize, a migration or an unshelving that is bound to fail.

Nova answers these requests before it looks for a host, so its answer would be a success.
"""

from typing import Any

import nova.conf
from keystoneauth1 import exceptions as transport_errors
from nova import exception, objects
from nova.compute import utils as compute_utils
from nova.compute import vm_states
from nova.limit import placement as limits
from nova.policies import migrate_server, servers, shelve
from oslo_log import log

from nova_nested.common import workloads
from nova_nested.middleware.exchange import Exchange, bad_request, conflict
from nova_nested.scheduler import details, lookup, request_filter, room
from nova_nested.server_settings import vm_properties

LOG = log.getLogger(__name__)
CONF = nova.conf.CONF

_MOVABLE = (vm_states.ACTIVE, vm_states.STOPPED)


def refuse_resize(exchange: Exchange) -> Any:
    asked = exchange.section("resize").get("flavorRef")
    if not isinstance(asked, str | int) or not _is_movable(exchange, servers.SERVERS % "resize"):
        return None
    server = exchange.server
    try:
        flavor = objects.Flavor.get_by_flavor_id(exchange.context, str(asked))
    except exception.FlavorNotFound:
        return None
    if flavor.id == server.flavor.id:
        return None
    what = f"Cannot resize server {server.display_name} to flavor {flavor.name}."
    mappings = objects.BlockDeviceMappingList.get_by_instance_uuid(
        exchange.cell_context, server.uuid
    )
    if reason := workloads.shrinking(server.flavor, flavor, mappings) or _new_hardware(
        server, flavor
    ):
        return bad_request(f"{what} {reason}")
    spec = _spec(exchange)
    spec.flavor, spec.ignore_hosts = flavor, [] if CONF.allow_resize_to_same_host else [server.host]
    is_bfv = bool((root := mappings.root_bdm()) and root.is_volume)
    refusal = _refuse_unscheduled(exchange, spec, what)
    # Programs expect Nova's own 403 for that.
    is_left_to_nova = refusal is not None and _is_over_quota(exchange, flavor, is_bfv)
    return None if is_left_to_nova else refusal


def refuse_migration(exchange: Exchange) -> Any:
    # A drain learns from the record of a failed migration that a server does not fit.
    if "migrate" not in exchange.document or "service" in exchange.context.roles:
        return None
    if not _is_movable(exchange, migrate_server.POLICY_ROOT % "migrate"):
        return None
    spec = _spec(exchange)
    spec.flavor, spec.ignore_hosts = exchange.server.flavor, [exchange.server.host]
    return _refuse_unscheduled(
        exchange, spec, f"Cannot migrate server {exchange.server.display_name}."
    )


def refuse_unshelve(exchange: Exchange) -> Any:
    if "unshelve" not in exchange.document or not _is_idle(exchange, vm_states.SHELVED_OFFLOADED):
        return None
    spec = _spec(exchange)
    name = exchange.section("unshelve").get("availability_zone", spec.availability_zone)
    is_name = isinstance(name, str) and name.isascii()
    zone = lookup.zone_named(exchange.context, name) if is_name else None
    if zone is None or not exchange.may(shelve.POLICY_ROOT % "unshelve"):
        return None
    what = f"Cannot unshelve server {exchange.server.display_name}."
    if not details.admits(zone, spec.project_id):
        return conflict(
            f"{what} Its project is not a member of the zone {name}. Ask the zone's owner to "
            "invite the project again, and accept the invitation."
        )
    spec.availability_zone = name
    return _refuse_unscheduled(exchange, spec, what)


def _is_idle(exchange: Exchange, *states: str) -> bool:
    """Whether the server is idle in one of these states. Otherwise Nova refuses by itself."""
    server = exchange.server
    return server is not None and server.vm_state in states and not server.task_state


def _is_movable(exchange: Exchange, rule: str) -> bool:
    return exchange.is_child and _is_idle(exchange, *_MOVABLE) and exchange.may(rule)


def _is_over_quota(exchange: Exchange, flavor: Any, is_bfv: bool) -> bool:
    """Check a resize against both of Nova's kinds of quota."""
    context, server = exchange.context, exchange.server
    owner = {"check_project_id": server.project_id, "check_user_id": server.user_id}
    try:
        # Nova 33 has the first of these, and Nova 34 the second.
        if enforce := getattr(limits, "enforce_num_instances_and_flavor", None):
            enforce(context, server.project_id, flavor, is_bfv, 1, 1)
        else:
            spec = objects.RequestSpec(flavor=flavor, is_bfv=is_bfv)
            limits.enforce_num_instances_and_resources(context, server.project_id, spec, 1, 1)
        if growth := compute_utils.upsize_quota_delta(flavor, server.flavor):
            deltas = {each: growth.get(each, 0) for each in ("cores", "ram")}
            objects.Quotas.check_deltas(
                context, deltas, server.project_id, user_id=server.user_id, **owner
            )
    except exception.OverQuota:
        return True
    return False


def _new_hardware(server: Any, flavor: Any) -> str | None:
    if vm_properties.HONOURED not in server.system_metadata:
        return None
    image = server.image_meta
    old, new = (
        vm_properties.value_of("os_secure_boot", each, image) == "required"
        for each in (server.flavor, flavor)
    )
    return vm_properties.refusal(flavor, image) or (
        vm_properties.SWITCHES_SECURE_BOOT if old != new else None
    )


def _spec(exchange: Exchange) -> Any:
    """A copy that is never saved, as the scheduler would get it."""
    spec = objects.RequestSpec.get_by_instance_uuid(exchange.context, exchange.server.uuid)
    spec.requested_destination = objects.Destination()
    spec.root_forbidden.add(room.DISABLED_TRAIT)
    return spec


def _refuse_unscheduled(exchange: Exchange, spec: Any, what: str) -> Any:
    """Asks the scheduler's own first check, so that the two never disagree."""
    try:
        request_filter.nested_zone_filter(exchange.context.elevated(), spec)
    except exception.RequestFilterFailed as refusal:
        return conflict(f"{what} {refusal.kwargs['reason']}")
    except (exception.NovaException, transport_errors.ClientException) as error:
        LOG.warning(
            "Cannot check the move in advance, so the scheduler decides: %s",
            error,
            instance=exchange.server,
        )
    return None
