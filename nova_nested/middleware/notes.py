"""What the dashboard adds to Horizon's own pages of a server.

Horizon drops the words of a refusal, so the plugin asks for them here. This reads only Nova's data,
so that those pages never wait for nova-nested's API.
"""

import copy
import json
from typing import Any

import webob
from nova.policies import servers

from nova_nested.middleware import children, moves, parents
from nova_nested.middleware.exchange import Exchange

# These change nothing, and judge an action without its arguments.
_GUARDS = (
    parents.refuse_action,
    children.refuse_while_host_is_down,
    moves.refuse_migration,
    moves.refuse_unshelve,
)


def show(exchange: Exchange) -> Any:
    """Show our notes on a parent or child. `refusal` is what the query's actions would get now."""
    if exchange.server is None or not exchange.may(servers.SERVERS % "show"):
        return None
    host_id, is_child = parents.host_id_of(exchange), exchange.is_in_nested_zone
    if not host_id and not is_child:
        return None
    notes = {"is_child": is_child, "host_id": host_id, "refusal": _refusal(exchange)}
    return webob.Response(json.dumps(notes).encode(), content_type="application/json")


def _refusal(exchange: Exchange) -> str | None:
    asked = copy.copy(exchange)
    asked.document = dict.fromkeys(exchange.request.GET.getall("action"))
    guards = [parents.refuse_delete] * ("delete" in asked.document) + list(_GUARDS)
    fault = next((found for guard in guards if (found := guard(asked)) is not None), None)
    return None if fault is None else str(fault.wrapped_exc.explanation)
