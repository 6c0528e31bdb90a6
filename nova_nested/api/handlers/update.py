"""/v1/servers/{server_id}, and its updates"""

import contextlib
import dataclasses
import datetime

import msgspec

from nova_nested.api import children, errors
from nova_nested.api.call import Call
from nova_nested.api.policies import server as policy
from nova_nested.api.schemas import update as schema
from nova_nested.api.schemas.common import Id
from nova_nested.cloud import rebuilds, rest, servers
from nova_nested.common import names, update_order
from nova_nested.common.exceptions import Unusable
from nova_nested.db import hosts
from nova_nested.protocol.messages import Capability
from nova_nested.server_settings import container_config, editing

# What Nova's 65535 characters of base64 hold.
_MOST_BYTES = 49149
_DONE = (update_order.EVENT, "compute_rebuild_instance")
_NO_REASON = "The update failed. See 'openstack server event list'."


def show_server(call: Call, server_id: Id) -> schema.ServerDetail:
    """Show a server. Only members of its own project get its settings."""
    server = servers.get(call.cloud, server_id)
    if server is None or not (listed := children.shown(call, server)):
        raise errors.not_found("server")
    view = schema.ServerDetail(**msgspec.structs.asdict(listed))
    if call.may(policy.LIST, server.tenant_id):
        last = rebuilds.latest_id(call.cloud, server_id)
        update = _view(call, server, last, is_latest=True) if last else None
        view = msgspec.structs.replace(view, image_id=_image_of(server), last_update=update)
    if call.may(policy.SETTINGS, server.tenant_id):
        with contextlib.suppress(Unusable):
            if settings := container_config.parse(
                data := rebuilds.user_data(call.cloud, server_id)
            ):
                shown = {"config": editing.as_text(data), "settings": dataclasses.asdict(settings)}
                where = _host_addresses(call, server) if settings.ports else None
                view = msgspec.structs.replace(view, host_addresses=where, **shown)
    return view


def update_server(call: Call, server_id: Id, body: schema.NewUpdate) -> schema.Update:
    """Give a container another image or other settings, and keep its local data."""
    server = _own_server(call, server_id, policy.UPDATE)
    _check(call, server)
    old_image, old_data = _image_of(server), rebuilds.user_data(call.cloud, server_id)
    data = _edited(old_data, body)
    if old_image is None:
        old_image = servers.image_properties(call.cloud, server_id).get("image_id")
        if not old_image or body.image_id not in (None, old_image):
            raise _conflict(
                "The server's root is a volume, so only its settings can be updated, and only if "
                "the volume was made from an image. Make a new server, with its data on a volume."
            )
    # After a failure in Nova itself, its record may name an image that the host never got.
    is_unsure = server.status == "ERROR" and body.image_id and server.image
    keep_disk = body.image_id in (None, old_image) and not is_unsure
    if keep_disk and data == old_data:
        return schema.Update(None, server_id, "unchanged")
    token, image_id = str(call.caller.auth_token), body.image_id or old_image
    try:
        new_data = None if data == old_data else data
        rebuilds.start(call.cloud, token, server_id, image_id, new_data, keep_disk)
    except (rest.BadRequest, rest.Conflict, rest.Forbidden) as error:
        words = rest.explanation(error)
        if keep_disk and "Cannot find image" in words:
            words = "The server's image is no longer in Glance, and Nova needs it. Name an image."
        raise errors.ApiError(error.http_status, "server.no_update", words) from None
    return schema.Update(rebuilds.latest_id(call.cloud, server_id), server_id, "running")


def show_update(call: Call, server_id: Id, update_id: schema.UpdateId) -> schema.Update:
    """Show how an update has ended, or that it is still running."""
    server = _own_server(call, server_id, policy.LIST)
    is_latest = server.task in rebuilds.TASKS and (
        rebuilds.latest_id(call.cloud, server_id) == update_id
    )
    if not (view := _view(call, server, update_id, is_latest)):
        raise errors.ApiError(
            404, "update.not_found", "No such update. Show the server to see its last update."
        )
    return view


def _host_addresses(call: Call, server: servers.Server) -> tuple[str, ...]:
    with call.database.transaction() as connection:
        host = hosts.get(connection, names.host_id_of(server.host) or "")
    return host.facts.addresses if host and host.facts else ()


def _own_server(call: Call, server_id: str, rule: str) -> servers.Server:
    server = servers.get(call.cloud, server_id)
    if not server or not (server.tenant_id == call.project_id or call.may(rule, server.tenant_id)):
        raise errors.not_found("server")
    call.authorize(rule, server.tenant_id)
    return server


def _check(call: Call, server: servers.Server) -> None:
    with call.database.transaction() as connection:
        host = hosts.get(connection, names.host_id_of(server.host) or "")
    if host is None:
        raise _conflict("The server is not on a delegated host. Unshelve it, or rebuild it.")
    if not host.has(Capability.LOCAL_DATA):
        raise _conflict(update_order.AGENT_TOO_OLD)
    if server.task:
        raise _conflict(f"The server is busy with the task {server.task}. Try again after that.")


def _edited(data: bytes, body: schema.NewUpdate) -> bytes:
    try:
        if body.config is not None:
            if container_config.parse(given := body.config.encode()) is None:
                raise Unusable(f"Make {container_config.HEADER} the configuration's first line.")
            data = data if editing.as_text(data) == body.config else given
        if body.env:
            container_config.parse(data := editing.with_variables(data, body.env))
        if len(data) > _MOST_BYTES:
            raise Unusable("The settings exceed Nova's 48 KiB. Put large values in the image.")
    except Unusable as mistake:
        raise errors.ApiError(400, "invalid_input", str(mistake)) from None
    return data


def _view(
    call: Call, server: servers.Server, update_id: str, is_latest: bool
) -> schema.Update | None:
    """The server has been read first, since an update's last event comes before its task ends."""
    if not (action := rebuilds.get(call.cloud, server.id, update_id)):
        return None
    started_at = action.start_time.replace(tzinfo=datetime.UTC)
    view = schema.Update(update_id, server.id, "running", started_at=started_at)
    if is_latest and server.task in rebuilds.TASKS:
        return view
    results = {each.event: each.result for each in action.events}
    if any(results.get(each) == "Success" for each in _DONE):
        return msgspec.structs.replace(view, status="succeeded")
    # Nova's own words are for administrators.
    ours = (each.details for each in action.events if each.event.startswith(names.EVENT_PREFIX))
    return msgspec.structs.replace(
        view, status="failed", reason=next(filter(None, ours), _NO_REASON)
    )


def _image_of(server: servers.Server) -> str | None:
    return str(server.image["id"]) if isinstance(server.image, dict) and server.image else None


def _conflict(detail: str) -> errors.ApiError:
    return errors.ApiError(409, "server.no_update", detail)
