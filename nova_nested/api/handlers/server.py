"""/v1/servers"""

from pathlib import Path

from nova_nested.api import children, errors
from nova_nested.api.call import Call
from nova_nested.api.policies import server as policy
from nova_nested.api.schemas import server as schema
from nova_nested.api.schemas.common import Id
from nova_nested.cloud import servers
from nova_nested.common import join_tokens, names, notify
from nova_nested.common.exceptions import ExecFailed
from nova_nested.db import hosts
from nova_nested.sandbox import tickets

_RUNNING = ("ACTIVE", "RESCUE", "VERIFY_RESIZE")


def list_servers(call: Call, query: schema.ServerQuery) -> schema.Servers:
    """List the project's servers on delegated hosts, and all on its own, with what they use."""
    page = call.page(query)
    found = children.listed(call, query, page.limit)
    return schema.Servers(found, call.links(page, found))


def open_exec(call: Call, server_id: Id) -> schema.Exec:
    """Get a ticket for running one command in a container."""
    server = servers.get(call.cloud, server_id)
    is_own = server and server.tenant_id == call.project_id
    if server is None or not (is_own or call.may(policy.EXEC, server.tenant_id)):
        raise errors.not_found("server")
    call.authorize(policy.EXEC, server.tenant_id)
    if server.status not in _RUNNING:
        raise _conflict(f"The server is {server.status}. Try again once it is ACTIVE.")
    with call.database.transaction() as connection:
        host = hosts.get(connection, names.host_id_of(server.host) or "")
    if host is None:
        raise _conflict("The server is not on a delegated host. Use ssh or its console.")
    if not host.connected or not host.worker_id:
        raise _conflict("The server's host is not connected. Try again once it is.")
    try:
        ticket = call.open_exec(host.worker_id, host.id, server.id)
    except ExecFailed as refusal:
        raise _conflict(str(refusal)) from None
    about = {"id": server.id, "project_id": server.tenant_id, "host_id": host.id}
    call.notify("server.exec", {"version": notify.VERSION, **about, "initiator": call.initiator})
    return schema.Exec(
        gateway_url=join_tokens.gateway_url(call.conf, host.project_id),
        authorities=Path(call.conf.pki.authority_file).read_text(),
        home=ticket.home,
        secret=ticket.secret,
        expires_in=tickets.LIFETIME_SECONDS,
    )


def _conflict(detail: str) -> errors.ApiError:
    return errors.ApiError(409, "server.no_exec", detail)
