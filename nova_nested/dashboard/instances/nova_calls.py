"""Asking Nova, as the user, for the reasons that Horizon drops.

These only add to a page, so each gives None if Nova does not answer.
"""

import dataclasses
import logging
from typing import Any
from urllib import parse

from django.conf import settings
from horizon import exceptions
from horizon.utils import memoized
from keystoneauth1 import exceptions as transport_errors
from keystoneauth1 import session, token_endpoint
from openstack_dashboard.api import base

from nova_nested.client import proxy
from nova_nested.common import names

LOG = logging.getLogger(__name__)

_TIMEOUT = 15
# From this one on, an event has details.
_MICROVERSION = "2.84"


@dataclasses.dataclass(frozen=True)
class Notes:
    """What our middleware in nova-api knows of a server."""

    is_child: bool = False
    # The delegated host that the server is.
    host_id: str | None = None
    refusal: str | None = None


@memoized.memoized
def notes(request: Any, server_id: str, *actions: str) -> Notes:
    """Our notes on a server. `refusal` is what one of Nova's `actions` would get now."""
    if not base.is_service_enabled(request, proxy.SERVICE_TYPE):
        return Notes()
    path = names.NOTES_PATH.format(id=parse.quote(server_id, safe=""))
    found = _call(request, "GET", path, params={"action": actions})
    if "is_child" not in found:
        return Notes()
    return Notes(found["is_child"], found["host_id"], found["refusal"])


def why_no_log(request: Any, server_id: str) -> str | None:
    body = {"os-getConsoleOutput": {"length": 1}}
    return _fault(_call(request, "POST", f"/servers/{server_id}/action", json=body))


def why_no_console(request: Any, server_id: str) -> str | None:
    """Asks for the serial one, which both containers and VMs have."""
    body = {"remote_console": {"protocol": "serial", "type": "serial"}}
    return _fault(_call(request, "POST", f"/servers/{server_id}/remote-consoles", json=body))


def why_failed(request: Any, server_id: str, request_id: str) -> str | None:
    found = _call(request, "GET", f"/servers/{server_id}/os-instance-actions/{request_id}")
    events = found.get("instanceAction", {}).get("events", ())
    return " ".join(dict.fromkeys(e["details"] for e in events if e.get("details"))) or None


def _fault(answer: dict[str, Any]) -> str | None:
    """Nova wraps each kind of fault in a key of its own."""
    return next((each.get("message") for each in answer.values() if isinstance(each, dict)), None)


def _call(request: Any, method: str, path: str, **options: Any) -> dict[str, Any]:
    try:
        url = base.url_for(request, "compute").rstrip("/")
        opened = session.Session(
            auth=token_endpoint.Token(url, request.user.token.id),
            verify=not settings.OPENSTACK_SSL_NO_VERIFY and (settings.OPENSTACK_SSL_CACERT or True),
            timeout=_TIMEOUT,
        )
        headers = {"OpenStack-API-Version": f"compute {_MICROVERSION}"}
        answer = opened.request(url + path, method, headers=headers, raise_exc=False, **options)
        return {} if answer.status_code == 404 and method == "GET" else dict(answer.json())
    except (exceptions.ServiceCatalogException, transport_errors.ClientException, ValueError) as e:
        LOG.warning("Nova did not answer %s %s: %r", method, path, e)
        return {}
