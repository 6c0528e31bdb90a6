"""Turns a child's rebuild with preserve_ephemeral into an update that can be rolled back."""

import json
from typing import Any

from nova import exception, utils
from nova.api.openstack import api_version_request
from nova.policies import servers
from oslo_serialization import base64
from oslo_utils import strutils

from nova_nested.common import update_order, workloads
from nova_nested.middleware.exchange import Exchange, bad_request
from nova_nested.middleware.user_data import MOST_CHARACTERS

_USER_DATA_FROM, _REIMAGING_FROM = "2.57", "2.93"


def is_update(exchange: Exchange) -> bool:
    preserve = exchange.section("rebuild").get("preserve_ephemeral", False)
    return bool(strutils.bool_from_string(preserve)) and exchange.is_child


def pass_on(exchange: Exchange) -> Any:
    """Have Nova answer. This is the last guard of a rebuild, since it changes the request."""
    if not is_update(exchange) or not exchange.may(servers.SERVERS % "rebuild"):
        return None
    try:
        # Nova reads the microversion only after the middleware.
        exchange.request.set_api_version_request()
    except (exception.InvalidAPIVersionString, exception.InvalidGlobalAPIVersion):
        return None
    asked, server = exchange.section("rebuild"), exchange.server
    keep_disk = asked.pop(update_order.KEEP_DISK, False) is True
    if reason := _refusal(exchange, keep_disk):
        return bad_request(f"Cannot update server {server.display_name}. {reason}")
    if not isinstance(password := asked.get("adminPass", utils.generate_password()), str):
        return None
    has_user_data = "user_data" in asked and _would_take(exchange, asked["user_data"])
    user_data = asked.pop("user_data") if has_user_data else None
    order = update_order.Order(password, server.hostname, keep_disk, has_user_data, user_data)
    asked["adminPass"] = order.as_password()
    exchange.request.body = json.dumps(exchange.document).encode()
    response = exchange.forward()
    if response.status_int == 202:
        document = json.loads(response.body)
        shown = document["server"]
        shown |= {"adminPass": password} if "adminPass" in shown else {}
        shown |= {"user_data": user_data} if has_user_data else {}
        response.body = json.dumps(document).encode()
    return response


def _refusal(exchange: Exchange, keep_disk: bool) -> str | None:
    server, image_id = exchange.server, exchange.section("rebuild").get("imageRef")
    if workloads.runtime_of(server) != "container":
        return "Only a container has local data to preserve. Rebuild a VM without that option."
    if not server.image_ref and api_version_request.is_supported(exchange.request, _REIMAGING_FROM):
        return (
            "Its root is a volume, which a rebuild would overwrite with all its data. "
            "Change its settings with 'openstack nested server update'."
        )
    if keep_disk and server.image_ref and image_id != server.image_ref:
        return "Its image has changed meanwhile. Try again."
    return None


def _would_take(exchange: Exchange, user_data: object) -> bool:
    """Whether Nova would accept the user data. Any others stay in the request, for it to refuse."""
    if not api_version_request.is_supported(exchange.request, _USER_DATA_FROM):
        return False
    if not isinstance(user_data, str) or len(user_data) > MOST_CHARACTERS:
        return user_data is None
    try:
        base64.decode_as_bytes(user_data.encode("ascii"))
    except (TypeError, ValueError):
        return False
    return True
