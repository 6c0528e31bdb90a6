"""Lets the controller add to the events of a server whose host is lost, and so has no worker."""

import contextlib
import re
from typing import Any

from nova import context as nova_context
from nova import exception, objects
from nova.compute import utils as compute_utils
from nova.policies import admin_actions

from nova_nested.common import names
from nova_nested.middleware.exchange import Exchange, answer, bad_request

_LONGEST_TEXT = 1000


def add(exchange: Exchange) -> Any:
    """Add an action with one failed event, whose details the server's project can read."""
    if not exchange.context.is_admin or not exchange.is_child:
        return None
    if not exchange.may(admin_actions.POLICY_ROOT % "reset_state"):
        return None
    action, text = exchange.document.get("action"), exchange.document.get("text")
    is_named = isinstance(action, str) and re.fullmatch(r"[a-z-]{1,32}", action)
    if not is_named or not isinstance(text, str) or len(text) > _LONGEST_TEXT:
        return bad_request(f"Give an action, and a text of up to {_LONGEST_TEXT} characters.")
    # As a worker's own, it has no user and a request ID that no other action has.
    admin, server_id = nova_context.get_admin_context(), exchange.server.uuid
    cell = objects.InstanceMapping.get_by_instance_uuid(admin, server_id).cell_mapping
    event = names.EVENT_PREFIX + str(action).replace("-", "_")
    with nova_context.target_cell(admin, cell) as in_cell:
        objects.InstanceAction.action_start(in_cell, server_id, action, want_result=False)
        with (
            contextlib.suppress(_Incident),
            compute_utils.EventReporter(in_cell, event, exchange.server.host, server_id),
        ):
            raise _Incident(text=text)
    return answer()


class _Incident(exception.NovaException):
    """Nova keeps the details only of an event that ends in one of its own errors."""

    msg_fmt = "%(text)s"
