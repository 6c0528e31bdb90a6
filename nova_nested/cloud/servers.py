"""Nova's servers, as parents and as children."""

import contextlib
import datetime
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from oslo_utils import strutils, uuidutils

from nova_nested.cloud import cinder, placement, rest
from nova_nested.common import names
from nova_nested.common.exceptions import MarkerNotFound
from nova_nested.db.records import Parent, ParentState
from nova_nested.protocol.messages import Size

RUNNING = ("ACTIVE", "PAUSED", "MIGRATING")
PIN = "nested:pinned"
_OVER = ("error", "failed", "reverted", "confirmed", "done", "completed", "cancelled")
_MAY_LACK_A_HOST = ("BUILD", "ERROR", "SHELVED_OFFLOADED")
_CONSOLE_LINES = 200
_LONGEST_REVERT = datetime.timedelta(hours=1)
_OFF = {"SHUTOFF", "PAUSED", "SUSPENDED", "SHELVED", "SHELVED_OFFLOADED", "SOFT_DELETED"}


class Flavor(msgspec.Struct, frozen=True):
    """The size of a server."""

    vcpus: int = 0
    ram: int = 0
    disk: int = 0
    ephemeral: int = 0
    extra_specs: dict[str, str] = {}

    @property
    def size(self) -> Size:
        return Size(self.vcpus, self.ram, self.disk + self.ephemeral)


class Server(msgspec.Struct, frozen=True):
    """One of Nova's servers. In a cell that is down it comes with little but its ID."""

    id: str
    status: str
    tenant_id: str
    name: str = ""
    flavor: Flavor = Flavor()
    # Empty for a server that boots from a volume.
    image: dict[str, Any] | str = ""
    host: str | None = msgspec.field(name="OS-EXT-SRV-ATTR:host", default=None)
    task: str | None = msgspec.field(name="OS-EXT-STS:task_state", default=None)
    metadata: dict[str, str] = {}
    fault: dict[str, Any] = {}
    node: str | None = msgspec.field(name="OS-EXT-SRV-ATTR:hypervisor_hostname", default=None)
    locked: bool = False
    # In base64.
    user_data: str | None = msgspec.field(name="OS-EXT-SRV-ATTR:user_data", default=None)
    # The zone that its creator named. Only `unplaced` gives it.
    pinned_availability_zone: str | None = None
    # Only `with_hints` gives them.
    scheduler_hints: dict[str, Any] | None = None

    @property
    def is_pinned(self) -> bool:
        """Whether only a person may move it. Any value but a clear no counts, even a typo."""
        values = (value for key, value in self.metadata.items() if key.strip().lower() == PIN)
        return any(strutils.bool_from_string(each, default=True) for each in values)

    @property
    def local_size(self) -> Size:
        """What it takes of its host, where a root volume is not."""
        flavor = self.flavor
        return (flavor if self.image else msgspec.structs.replace(flavor, disk=0)).size

    @property
    def has_local_disk(self) -> bool:
        return bool(self.image or self.flavor.ephemeral)


class Move(msgspec.Struct, frozen=True):
    """One of Nova's migration records."""

    instance_uuid: str
    status: str
    migration_type: str
    # In UTC, though it does not say so.
    created_at: datetime.datetime
    dest_compute: str | None = None
    source_compute: str | None = None
    # None until its first change.
    updated_at: datetime.datetime | None = None
    # Rises with each migration in a cell.
    id: int = 0

    @property
    def is_over(self) -> bool:
        return self.status in _OVER


class _One(msgspec.Struct):
    server: Server


class _Page(msgspec.Struct):
    servers: list[Server]
    servers_links: list[dict[str, str]] = []


def get(cloud: rest.Cloud, server_id: str) -> Server | None:
    try:
        return cloud.nova.get(f"/servers/{server_id}", _One).server
    except rest.NotFound as error:
        # A 404 from a proxy or a wrong endpoint must not be taken for a deleted server.
        if error.response is not None and b'"itemNotFound"' in error.response.content:
            return None
        raise


def on_host(cloud: rest.Cloud, host_id: str) -> list[Server]:
    """Exactly the servers on a host, or an error.

    Nova drops a filter that policy does not allow, and leaves a cell that is down out of a list.
    """
    name, found = names.service_name(host_id), {}
    for server in _search(cloud, {"host": name}):
        if server.host != name:
            raise rest.Unreliable(
                "Nova does not list servers by host for the service user. Allow it the policies "
                "servers:allow_all_filters and os-extended-server-attributes."
            )
        found[server.id] = server
    for consumer in placement.consumers(cloud, host_id) - found.keys():
        unlisted = get(cloud, consumer)
        if unlisted and unlisted.status == "UNKNOWN":
            raise rest.Unreliable(f"The cell of server {consumer} is down.")
        if unlisted and unlisted.host == name:
            found[consumer] = unlisted
    return list(found.values())


def in_zone(cloud: rest.Cloud, availability_zone: str) -> Iterator[Server]:
    """Nova matches by pattern, so a few others may be among them."""
    return _search(cloud, {"availability_zone": f"^{availability_zone}$"})


def with_hints(cloud: rest.Cloud, query: Mapping[str, str]) -> Iterator[Server]:
    """Servers with their hints and their images' properties. Check each one's host."""
    return _search(cloud, query, microversion="2.100")


def on_delegated_hosts(cloud: rest.Cloud, after: str | None, **query: str) -> Iterator[Server]:
    """Servers by ID. Check each one's host: Nova drops a filter that policy does not allow."""
    query |= {"node": f"^{names.service_name('')}", "sort_key": "uuid", "sort_dir": "asc"}

    def search(**marker: str) -> Iterator[Server]:
        # Nova puts servers that are being scheduled first, whatever the order and the filters,
        # and starts over if the marker is one of them.
        found = _search(cloud, query | marker)
        return (each for each in found if each.host and each.id > (after or ""))

    try:
        yield from search(marker=after) if after else search()
    except rest.BadRequest:
        if not after:
            raise
        if get(cloud, after) is None:
            raise MarkerNotFound from None
        # Nova finds a marker that is being scheduled only if it passes the filters.
        yield from search()


def unplaced(cloud: rest.Cloud, project_id: str | None) -> Iterator[Server]:
    """The servers of a project, or of all, that are on no host: new, failed or shelved."""
    query = {"status": _MAY_LACK_A_HOST, **({"project_id": project_id} if project_id else {})}
    found = _search(cloud, query, microversion="2.96")
    return (each for each in found if not each.host and project_id in (None, each.tenant_id))


def tagged(cloud: rest.Cloud, project_id: str, tag: str) -> list[Server]:
    """Nova drops the filter by project where policy does not allow it."""
    found = _search(cloud, {"project_id": project_id, "tags": tag})
    return [each for each in found if each.tenant_id == project_id]


def moves_from(cloud: rest.Cloud, host_id: str, since: datetime.datetime) -> list[Move]:
    """The moves begun or changed since then, and every open evacuation, newest first.

    Nova's filter `changes-since` would leave out a new record, which has no time of change.
    """
    start = since.astimezone(datetime.UTC).replace(tzinfo=None)
    return [
        each
        for each in _moves(cloud, {"source_compute": names.service_name(host_id)})
        if (each.updated_at or each.created_at) >= start
        or (each.migration_type == "evacuation" and not each.is_over)
    ]


def moves_of(cloud: rest.Cloud, server_id: str) -> list[Move]:
    """A server's moves of every kind, oldest first."""
    return sorted(_moves(cloud, {"instance_uuid": server_id}), key=lambda each: each.id)


def open_moves(cloud: rest.Cloud, host_id: str) -> list[Move]:
    """Resizes and migrations to or from the host, of which either end may have the disk."""
    found = _moves(cloud, {"host": names.service_name(host_id)})
    return [
        each
        for each in found
        if each.migration_type != "evacuation" and (not each.is_over or _is_returning(cloud, each))
    ]


def _is_returning(cloud: rest.Cloud, move: Move) -> bool:
    """Nova calls a move reverted while its server is still on the destination."""
    now = datetime.datetime.now(datetime.UTC)
    age = now - (move.updated_at or move.created_at).replace(tzinfo=datetime.UTC)
    if move.status != "reverted" or age > _LONGEST_REVERT:
        return False
    server = get(cloud, move.instance_uuid)
    return server is not None and server.task == "resize_reverting"


def image_properties(cloud: rest.Cloud, server_id: str) -> Mapping[str, str]:
    """The properties of a server's image, as Nova remembers them or its root volume has them."""
    try:
        shown = cloud.nova.send("GET", f"/servers/{server_id}", microversion="2.98")["server"]
    except rest.NotFound:
        return {}
    if shown["image"]:
        return dict(shown["image"]["properties"])
    attached = cloud.nova.send("GET", f"/servers/{server_id}/os-volume_attachments")
    for each in attached["volumeAttachments"]:
        if each["device"] == shown.get("OS-EXT-SRV-ATTR:root_device_name"):
            return cinder.volume(cloud, each["volumeId"]).volume_image_metadata
    return {}


def was_refused_live(cloud: rest.Cloud, server_id: str) -> bool:
    """Whether its last live migration found a host with room, which could not take it running."""
    events = _last_events(cloud, server_id, "live-migration")
    return any(each["event"] == names.EVENT_PREFIX + names.LIVE_CHECK for each in events)


def _last_events(cloud: rest.Cloud, server_id: str, action: str) -> list[dict[str, Any]]:
    """The events of the server's latest action of one kind."""
    path = f"/servers/{server_id}/os-instance-actions"
    for each in cloud.nova.send("GET", path)["instanceActions"]:
        if each["action"] == action:
            shown = cloud.nova.send("GET", f"{path}/{each['request_id']}")
            return list(shown["instanceAction"]["events"])
    return []


def why_failed(cloud: rest.Cloud, server_id: str, action: str) -> str | None:
    """Why the latest such action failed, if we wrote that for users. Nova's words are not."""
    for event in _last_events(cloud, server_id, action):
        details = event.get("details") or ""
        is_ours = event["event"].startswith(names.EVENT_PREFIX)
        if details and (is_ours or details.startswith(names.DETAILS_PREFIX)):
            return str(details)
    return None


def add_incident(cloud: rest.Cloud, server_id: str, action: str, text: str) -> None:
    """Show something in the events of a server whose host has no worker to do so."""
    with contextlib.suppress(rest.NotFound):
        path = names.INCIDENTS_PATH.format(id=server_id)
        cloud.nova.send("POST", path, {"action": action, "text": text})


def act(cloud: rest.Cloud, server_id: str, action: str, arguments: object = None) -> None:
    cloud.nova.send("POST", f"/servers/{server_id}/action", {action: arguments})


def try_to(cloud: rest.Cloud, server_id: str, action: str, arguments: object = None) -> None:
    """Ask for an action, unless the server has gone or changed since it was looked at."""
    with contextlib.suppress(rest.NotFound, rest.Conflict, rest.BadRequest):
        act(cloud, server_id, action, arguments)


def console_tail(cloud: rest.Cloud, server_id: str) -> str:
    """The end of a server's console log. Empty where Nova has none, as for bare metal."""
    asked = {"os-getConsoleOutput": {"length": _CONSOLE_LINES}}
    with contextlib.suppress(rest.CloudError):
        return str(cloud.nova.send("POST", f"/servers/{server_id}/action", asked)["output"])
    return ""


def delete(cloud: rest.Cloud, server_id: str) -> None:
    with contextlib.suppress(rest.NotFound):
        cloud.nova.send("DELETE", f"/servers/{server_id}")


def changed_since(cloud: rest.Cloud, moment: datetime.datetime) -> Iterator[Server]:
    """Deleted servers are among them."""
    return _search(cloud, {"changes-since": moment.isoformat()})


def as_parent(cloud: rest.Cloud, server: Server) -> Parent:
    """Describe a server as a parent. A zero in the size is a limit that the cloud lacks."""
    state = ParentState.STOPPED if server.status in _OFF else ParentState.RUNNING
    size = server.flavor.size
    if server.node and _is_bare_metal(cloud, server.node):
        size = _node_size(cloud, server.node, size)
        return Parent(state=state, size=size, stands_on=server.node, is_metal=True)
    if not server.image:
        size = msgspec.structs.replace(size, disk_gb=0)
    return Parent(state=state, size=size, stands_on=server.host or server.id)


def node_properties(cloud: rest.Cloud, node: str) -> dict[str, Any] | None:
    """A node's properties, or None if Ironic hides it from the service user, as by default."""
    try:
        return dict(cloud.ironic.get(f"/v1/nodes/{node}", dict[str, Any])["properties"])
    except (rest.NotFound, rest.Forbidden, rest.NoEndpoint):
        return None


def _search(cloud: rest.Cloud, query: Mapping[str, Any], **options: str) -> Iterator[Server]:
    while True:
        page = cloud.nova.get("/servers/detail", _Page, all_tenants=True, **options, **query)
        yield from page.servers
        if not page.servers or not page.servers_links:
            return
        query = {**query, "marker": page.servers[-1].id}


def _moves(cloud: rest.Cloud, query: dict[str, str]) -> Iterator[Move]:
    while True:
        page = cloud.nova.get("/os-migrations", dict[str, Any], **query)
        yield from msgspec.convert(page["migrations"], list[Move])
        if not page["migrations"] or not page.get("migrations_links"):
            return
        query = {**query, "marker": page["migrations"][-1]["uuid"]}


def _is_bare_metal(cloud: rest.Cloud, node: str) -> bool:
    if not uuidutils.is_uuid_like(node):
        return False
    try:
        answer = cloud.nova.get(f"/os-hypervisors/{node}", dict[str, Any])
    except rest.NotFound:
        return False
    return bool(answer["hypervisor"]["hypervisor_type"] == "ironic")


def _node_size(cloud: rest.Cloud, node: str, flavor: Size) -> Size:
    """A node's real size from Ironic, since a bare-metal flavor's numbers are only a label."""
    properties = node_properties(cloud, node) or {}

    def number(name: str, otherwise: int) -> int:
        value = str(properties.get(name))
        return int(value) if value.isdecimal() and int(value) else otherwise

    return Size(
        number("cpus", flavor.vcpus),
        number("memory_mb", flavor.memory_mb),
        number("local_gb", flavor.disk_gb),
    )
