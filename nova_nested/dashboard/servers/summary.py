"""What a server's overview shows, on its own page and in a tab of Horizon's."""

import contextlib
from typing import Any

from openstack import exceptions as sdk_errors
from openstack_dashboard.api import glance

from nova_nested.dashboard import api

TEMPLATE = "nested/instances/_summary.html"


def load(request: Any, server_id: str) -> dict[str, Any]:
    server = api.client(request).get_server(server_id)
    return {"subject": server, **details(request, server)}


def details(request: Any, server: Any) -> dict[str, Any]:
    shown: dict[str, Any] = {
        "may_see_settings": api.may(request, "server:show_settings", server.project_id),
        "variables": sorted(server.settings["env"]) if server.settings else [],
    }
    if server.image_id:
        shown["image"] = api.name_of(request, "Glance", glance.image_get, server.image_id)
    # Only the zone's owner sees the host, and the moves.
    if server.host_id:
        with contextlib.suppress(sdk_errors.NotFoundException):
            shown["move"] = api.client(request).get_move(server)
    return shown
