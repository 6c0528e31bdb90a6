"""Names a mistake in #container-config while the user is still waiting for the answer."""

from collections.abc import Callable
from typing import Any

import webob.exc
from nova.api.openstack import wsgi

from nova_nested.common import container_config, names, stray_settings, workloads
from nova_nested.common.exceptions import Unusable
from nova_nested.middleware.exchange import Exchange

# Nova refuses a longer one itself.
_MOST_CHARACTERS = 65535


def check_create(exchange: Exchange) -> Any:
    return _check(exchange.section("server").get("user_data"))


def check_rebuild(exchange: Exchange) -> Any:
    """The worker would miss the header only after Nova has dropped the container's disk."""
    asked = exchange.section("rebuild")
    answer = _check(asked.get("user_data"))
    if answer is None and asked and _is_container(server := exchange.server):
        return _check(asked.get("user_data", server.user_data), stray_settings.check_header)
    return answer


def _is_container(server: Any) -> bool:
    is_child = server is not None and names.host_id_of(server.host) is not None
    return is_child and workloads.runtime_of(server) == "container"


def _check(user_data: object, read: Callable[[str], object] = container_config.of_user_data) -> Any:
    try:
        if isinstance(user_data, str) and len(user_data) <= _MOST_CHARACTERS:
            read(user_data)
    except Unusable as mistake:
        return wsgi.Fault(webob.exc.HTTPBadRequest(explanation=str(mistake)))
    return None
