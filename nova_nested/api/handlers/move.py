"""/v1/servers/{server_id}/move"""

from oslo_db import exception as db_errors

from nova_nested.api import errors
from nova_nested.api.call import Call
from nova_nested.api.handlers.host import is_connected, visible_host
from nova_nested.api.policies import host as host_policy
from nova_nested.api.policies import move as policy
from nova_nested.api.schemas import move as schema
from nova_nested.api.schemas.common import Id
from nova_nested.cloud import scheduling, servers
from nova_nested.common import names
from nova_nested.db import hosts, records, server_moves, zones
from nova_nested.sandbox import live_migration


def start_move(call: Call, server_id: Id, body: schema.NewMove) -> schema.Move:
    """Start moving a server within its zone: live where it can be, and otherwise cold."""
    server, source = _on_own_host(call, server_id)
    call.authorize(policy.START, source.project_id)
    with call.database.transaction() as connection:
        target = visible_host(call, connection, body.host_id) if body.host_id else None
        connected = is_connected(connection, source)
    if target and target.zone_id != source.zone_id:
        raise _refusal(f"Host {target.name} is in another zone. Name one of the server's own zone.")
    if target and target.id == source.id:
        raise _refusal(f"The server is on host {source.name} already. Name another host.")
    if not connected:
        raise _refusal(
            f"The server's host {source.name} is not connected. Start the machine and its agent, "
            "or evacuate the host if it is lost."
        )
    _check_state(call, server, source, target)
    if reason := scheduling.destination(call.cloud, server.id, body.host_id).reason:
        raise _refusal(f"Server {server.name} cannot move. {reason}")
    move = records.ServerMove(
        server_id=server.id,
        zone_id=source.zone_id,
        source_id=source.id,
        target_id=body.host_id,
        created_at=records.now(),
        after_migration=max((e.id for e in servers.moves_of(call.cloud, server.id)), default=0),
    )
    try:
        with call.database.transaction() as connection:
            server_moves.add(connection, move)
    except db_errors.DBDuplicateEntry:
        raise _refusal("The server is being moved already. Wait until that is over.") from None
    where = f"host {target.name}" if target else "another host"
    told = f"Asked for server {server.name} ({server.id}) to be moved to {where}."
    call.note("server.move", source, message=told, server_id=server.id, target_id=body.host_id)
    return _view(move)


def show_move(call: Call, server_id: Id) -> schema.Move:
    """Show a server's latest move. A move that has ended is kept for at least a day."""
    with call.database.transaction() as connection:
        for move in server_moves.find(connection, server_id=server_id):
            zone = zones.get(connection, move.zone_id)
            if zone and call.may(policy.SHOW, zone.project_id):
                return _view(move)
    raise errors.ApiError(
        404, "move.not_found", "No move of such a server has been asked for in a zone of yours."
    )


def _on_own_host(call: Call, server_id: str) -> tuple[servers.Server, records.Host]:
    """The server and its host, if the caller may see that host."""
    if (server := servers.get(call.cloud, server_id)) is None:
        raise errors.not_found("server")
    with call.database.transaction() as connection:
        host = hosts.get(connection, names.host_id_of(server.host) or "")
    if host and call.may(host_policy.SHOW, host.project_id):
        return server, host
    if not call.may(host_policy.SHOW, server.tenant_id):
        raise errors.not_found("server")
    if host is None:
        raise _refusal("The server is not on a delegated host, so only Nova can migrate it.")
    raise errors.ApiError(
        403, "forbidden", "Only the owner of the server's zone can move it. Ask that project."
    )


def _check_state(
    call: Call, server: servers.Server, source: records.Host, target: records.Host | None
) -> None:
    if server.locked:
        raise _refusal(f"Server {server.name} is locked. Its project can unlock it.")
    if server.task:
        raise _refusal(f"Server {server.name} is busy ({server.task}). Try again after that.")
    if server.status == "PAUSED":
        with call.database.transaction() as connection:
            (zone,) = zones.find(connection, id=source.zone_id)
            others = [target] if target else hosts.find(connection, zone_id=zone.id)
        asked = servers.image_properties(call.cloud, server.id), server.flavor.extra_specs
        if not live_migration.why_cold(*asked, zone, source, others):
            return
    if server.status not in ("ACTIVE", "SHUTOFF"):
        raise _refusal(
            f"Server {server.name} is {server.status}. Move it once it is ACTIVE or SHUTOFF."
        )


def _refusal(detail: str) -> errors.ApiError:
    return errors.ApiError(409, "server.no_move", detail)


def _view(move: records.ServerMove) -> schema.Move:
    return schema.Move(
        move.server_id, move.state, move.message, move.source_id, move.target_id, move.created_at
    )
