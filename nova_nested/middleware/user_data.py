"""Names a mistake in #container-config while the user is still waiting for the answer."""

from collections.abc import Callable
from typing import Any

from nova_nested.common import workloads
from nova_nested.common.exceptions import Unusable
from nova_nested.middleware.exchange import Exchange, bad_request
from nova_nested.server_settings import container_config, stray_settings

# Nova refuses a longer one itself.
MOST_CHARACTERS = 65535


def check_create(exchange: Exchange) -> Any:
    return _check(exchange.section("server").get("user_data"))


def check_rebuild(exchange: Exchange) -> Any:
    """Check a rebuild's user data here, before Nova has dropped the container's disk."""
    asked = exchange.section("rebuild")
    answer = _check(asked.get("user_data"))
    server = exchange.server if answer is None and asked and exchange.is_child else None
    if server is not None and workloads.runtime_of(server) == "container":
        return _check(asked.get("user_data", server.user_data), stray_settings.check_header)
    return answer


def _check(user_data: object, read: Callable[[str], object] = container_config.of_user_data) -> Any:
    try:
        if isinstance(user_data, str) and len(user_data) <= MOST_CHARACTERS:
            read(user_data)
    except Unusable as mistake:
        return bad_request(str(mistake))
    return None
