"""Nova's rebuilds, as the updates of containers."""

import base64
import datetime
from typing import Any

import msgspec

from nova_nested.cloud import rest
from nova_nested.common import update_order

TASKS = ("rebuilding", "rebuild_block_device_mapping", "rebuild_spawning")


class Event(msgspec.Struct, frozen=True):
    """A step of an action. Nova gives the details only to an administrator."""

    event: str
    result: str | None = None
    details: str | None = None


class Action(msgspec.Struct, frozen=True):
    """Something that was asked of a server. A list has no events."""

    action: str
    request_id: str
    # In UTC, though it does not say so.
    start_time: datetime.datetime
    events: list[Event] = []


class _Actions(msgspec.Struct, rename="camel"):
    instance_actions: list[Action]


class _Action(msgspec.Struct, rename="camel"):
    instance_action: Action


def user_data(cloud: rest.Cloud, server_id: str) -> bytes:
    server = cloud.nova.get(f"/servers/{server_id}", dict[str, Any])["server"]
    return base64.b64decode(server["OS-EXT-SRV-ATTR:user_data"] or "")


def start(
    cloud: rest.Cloud,
    token: str,
    server_id: str,
    image_id: str,
    data: bytes | None,
    keep_disk: bool,
) -> None:
    """Start an update as the user with this token. With no `data`, the user data stay."""
    asked = {"imageRef": image_id, "preserve_ephemeral": True, update_order.KEEP_DISK: keep_disk}
    asked |= {} if data is None else {"user_data": base64.b64encode(data).decode()}
    as_user = {"headers": {"X-Auth-Token": token}, "authenticated": False}
    cloud.nova.send("POST", f"/servers/{server_id}/action", {"rebuild": asked}, **as_user)


def latest_id(cloud: rest.Cloud, server_id: str) -> str | None:
    """The request ID of the server's last rebuild."""
    found = cloud.nova.get(f"/servers/{server_id}/os-instance-actions", _Actions).instance_actions
    return next((each.request_id for each in found if each.action == "rebuild"), None)


def get(cloud: rest.Cloud, server_id: str, request_id: str) -> Action | None:
    try:
        path = f"/servers/{server_id}/os-instance-actions/{request_id}"
        action = cloud.nova.get(path, _Action).instance_action
    except rest.NotFound:
        return None
    return action if action.action == "rebuild" else None
