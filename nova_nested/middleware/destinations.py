"""Where Nova's scheduler would move a server now. Nothing is claimed or changed.

The scheduler itself is asked, so the answer holds for every filter that the operator has enabled.
"""

import re
from typing import Any

from nova import exception, objects
from nova.compute import utils as compute_utils
from nova.policies import migrate_server
from nova.scheduler import utils as scheduler_utils
from nova.scheduler.client import query

from nova_nested.common import names
from nova_nested.middleware.exchange import Exchange, answer, bad_request
from nova_nested.scheduler import companions

_OUR_REASON = re.compile(r"Scheduling failed: (.+)")
_NO_HOST = (
    "No other host that has room passes the scheduler's filters, such as those for the server's "
    "networks and published ports. The zone's owner can add a host."
)
_NOT_THAT_HOST = (
    "The named host does not pass the scheduler's filters, such as those for the server's "
    "networks and published ports. Name another host."
)


def find(exchange: Exchange) -> Any:
    """Answer with a host's ID, or with why there is none.

    The body may have `host`, the only one to try, and `ignore`, those to leave out. With
    `as_if_emptied`, the server's companions count as gone to `beside`, or as still to follow.
    """
    if not exchange.context.is_admin or not exchange.is_child:
        return None
    if not exchange.may(migrate_server.POLICY_ROOT % "migrate"):
        return None
    asked = exchange.document
    ignored = asked.get("ignore", [])
    named = filter(None, (asked.get("host"), asked.get("beside")))
    if not isinstance(ignored, list) or not all(
        names.host_id_of(names.service_name(each)) for each in (*named, *ignored)
    ):
        return bad_request("Name each host by its ID.")
    host, reason = _select(exchange, _request(exchange))
    if host is None and reason is None:
        reason = _own_constraint(exchange) or (_NOT_THAT_HOST if asked.get("host") else _NO_HOST)
    return answer(host_id=names.host_id_of(host), reason=reason)


def _request(exchange: Exchange) -> Any:
    """A request as the conductor makes it for a cold migration. It is never saved."""
    server, asked, context = exchange.server, exchange.document, exchange.cell_context
    spec = objects.RequestSpec.get_by_instance_uuid(exchange.context, server.uuid)
    spec.reset_forced_destinations()
    spec.flavor, spec.num_instances, spec.requested_resources = server.flavor, 1, []
    spec.is_bfv = compute_utils.is_volume_backed_instance(context, server)
    spec.ignore_hosts = [server.host, *map(names.service_name, asked.get("ignore", ()))]
    spec.scheduler_hints = dict(spec.scheduler_hints or {}) if "scheduler_hints" in spec else {}
    if asked.get("as_if_emptied"):
        beside = names.service_name(asked["beside"]) if asked.get("beside") else ""
        spec.scheduler_hints[companions.AS_IF_EMPTIED] = [beside]
    cell = objects.InstanceMapping.get_by_instance_uuid(context, server.uuid).cell_mapping
    spec.requested_destination = objects.Destination(cell=cell)
    if asked.get("host"):
        name = names.service_name(asked["host"])
        spec.requested_destination.host = spec.requested_destination.node = name
    spec.ensure_project_and_user_id(server)
    spec.ensure_network_information(server)
    scheduler_utils.setup_instance_group(context, spec)
    return spec


def _select(exchange: Exchange, spec: Any) -> tuple[str | None, str | None]:
    """A host, or else the reason if our request filter has given one."""
    try:
        # Given no servers' IDs, the scheduler claims nothing.
        chosen = query.SchedulerQueryClient().select_destinations(
            exchange.context, spec, None, return_objects=True
        )
    except exception.NoValidHost as error:
        ours = _OUR_REASON.search(error.format_message())
        return None, ours[1] if ours else None
    return chosen[0][0].service_host, None


def _own_constraint(exchange: Exchange) -> str | None:
    """Which of the server's hints rules out the hosts, if it would find one without them."""
    spec = _request(exchange)
    own = [each for each in spec.scheduler_hints if each not in (names.HOST_HINT, "group")]
    hints = sorted(each for each in own if re.fullmatch(r"[a-z][a-z_]{0,31}", each))[:5]
    causes = [f"hint {each}" for each in hints]
    if spec.instance_group and not spec.instance_group.policy.startswith("soft"):
        causes.append(f"{spec.instance_group.policy} group")
    spec.scheduler_hints, spec.instance_group = {}, None
    if not causes or _select(exchange, spec)[0] is None:
        return None
    return (
        f"Every host that could take the server is ruled out by its {' or '.join(causes)}. Move "
        "the servers that this concerns, make room beside them, or add a host."
    )
