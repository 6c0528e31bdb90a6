"""Refuses a rebuild onto ports that the server cannot have, before Nova stores its new settings."""

from typing import Any

from nova.policies import servers

from nova_nested.middleware.exchange import Exchange, conflict
from nova_nested.middleware.user_data import MOST_CHARACTERS
from nova_nested.scheduler import ports


def refuse_rebuild(exchange: Exchange) -> Any:
    if not (asked := exchange.section("rebuild")) or not exchange.is_child:
        return None
    server = exchange.server
    user_data = asked.get("user_data", server.user_data)
    if not isinstance(user_data, str) or len(user_data) > MOST_CHARACTERS:
        return None
    if not (wanted := ports.published(user_data)) or not exchange.may(servers.SERVERS % "rebuild"):
        return None
    if reason := ports.refusal_in_place(exchange.context, server, wanted):
        return conflict(f"Cannot change server {server.display_name}. {reason}")
    return None
