"""/v1/servers/{server_id}/exec, /logs and /files"""

from pathlib import Path

from nova_nested.api import errors
from nova_nested.api.call import Call
from nova_nested.api.policies import server as policy
from nova_nested.api.schemas import server as schema
from nova_nested.api.schemas.common import Id
from nova_nested.cloud import servers
from nova_nested.common import join_tokens, names, notify
from nova_nested.common.exceptions import ExecFailed
from nova_nested.db import hosts
from nova_nested.protocol.messages import Capability
from nova_nested.protocol.user_streams import Use
from nova_nested.sandbox import tickets

_RUNNING = ("ACTIVE", "RESCUE", "VERIFY_RESIZE")
_CAPABILITIES = {Use.LOGS: Capability.LOGS, Use.FILES: Capability.FILES}
_INSTEAD = {
    Use.EXEC: "Use ssh or its console.",
    Use.LOGS: "Use 'openstack console log show'.",
    Use.FILES: "Use scp.",
}


def open_exec(call: Call, server_id: Id) -> schema.Exec:
    """Get a ticket for running one command in a container."""
    return _open(call, server_id, Use.EXEC, policy.EXEC)


def open_logs(call: Call, server_id: Id) -> schema.Exec:
    """Get a ticket for reading or following a server's log."""
    return _open(call, server_id, Use.LOGS, policy.LOGS)


def open_files(call: Call, server_id: Id) -> schema.Exec:
    """Get a ticket for copying one file or folder to or from a container."""
    return _open(call, server_id, Use.FILES, policy.FILES)


HANDLERS = (open_exec, open_logs, open_files)


def _open(call: Call, server_id: str, use: Use, rule: str) -> schema.Exec:
    def conflict(detail: str) -> errors.ApiError:
        return errors.ApiError(409, f"server.no_{use}", detail)

    server = servers.get(call.cloud, server_id)
    is_own = server and server.tenant_id == call.project_id
    if server is None or not (is_own or call.may(rule, server.tenant_id)):
        raise errors.not_found("server")
    call.authorize(rule, server.tenant_id)
    if server.status not in _RUNNING and (use is not Use.LOGS or not server.host):
        raise conflict(f"The server is {server.status}. Try again once it is ACTIVE.")
    with call.database.transaction() as connection:
        host = hosts.get(connection, names.host_id_of(server.host) or "")
    if host is None:
        raise conflict(f"The server is not on a delegated host. {_INSTEAD[use]}")
    if not host.connected or not host.worker_id:
        raise conflict("The server's host is not connected. Try again once it is.")
    if use in _CAPABILITIES and not host.has(_CAPABILITIES[use]):
        raise conflict(tickets.UPGRADE)
    try:
        ticket = call.open_exec(host.worker_id, host.id, server.id, use)
    except ExecFailed as refusal:
        raise conflict(str(refusal)) from None
    about = {"id": server.id, "project_id": server.tenant_id, "host_id": host.id}
    call.notify(f"server.{use}", {"version": notify.VERSION, **about, "initiator": call.initiator})
    return schema.Exec(
        gateway_url=join_tokens.gateway_url(call.conf, host.project_id),
        authorities=Path(call.conf.pki.authority_file).read_text(),
        home=ticket.home,
        secret=ticket.secret,
        expires_in=tickets.LIFETIME_SECONDS,
    )
