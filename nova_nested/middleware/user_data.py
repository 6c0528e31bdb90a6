"""Names a mistake in #container-config while the user is still waiting for the answer."""

from typing import Any

import webob.exc
from nova.api.openstack import wsgi

from nova_nested.common import container_config
from nova_nested.common.exceptions import Unusable
from nova_nested.middleware.exchange import Exchange

# Nova refuses a longer one itself.
_MOST_CHARACTERS = 65535


def check_create(exchange: Exchange) -> Any:
    return _check(exchange.section("server").get("user_data"))


def check_rebuild(exchange: Exchange) -> Any:
    return _check(exchange.section("rebuild").get("user_data"))


def _check(user_data: object) -> Any:
    try:
        if isinstance(user_data, str) and len(user_data) <= _MOST_CHARACTERS:
            container_config.of_user_data(user_data)
    except Unusable as mistake:
        return wsgi.Fault(webob.exc.HTTPBadRequest(explanation=str(mistake)))
    return None
