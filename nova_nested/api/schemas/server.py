"""Servers on delegated hosts."""

from typing import Literal

import msgspec
from msgspec import UNSET, UnsetType

from nova_nested.api.schemas.common import Id, Link, ListQuery
from nova_nested.protocol.health import Health
from nova_nested.protocol.messages import Size


class ServerQuery(ListQuery, frozen=True, kw_only=True):
    """Which servers to list."""

    zone_id: Id | None = None
    host_id: Id | None = None


class Usage(msgspec.Struct, frozen=True):
    """What a server's host says that it uses. Counters start anew with the server."""

    # 100 is all of one core.
    cpu_percent: float
    cpu_seconds: float
    memory_mb: int
    # What its local disks take on the host.
    disk_mb: int
    received_bytes: int
    sent_bytes: int
    uptime_seconds: int
    # Since 1.6. Of the filesystem on a running container's root volume. Null for any other server.
    root_volume_used_mb: int | UnsetType | None = UNSET
    root_volume_size_mb: int | UnsetType | None = UNSET


class Server(msgspec.Struct, frozen=True):
    """A server on a delegated host, or since 1.6 one of a zone that is on no host."""

    id: str
    name: str
    project_id: str
    # Nova's. Since 1.6, UNKNOWN for one that was running when its host was last connected.
    status: str
    # Of disks, only what it may take of its host.
    size: Size
    zone_id: str
    # Null for a member, who does not see the zone's hosts, and for a server that is on no host.
    host_id: str | None
    host_name: str | None
    # The rest is the host's own word. These two are null if the host gives none.
    runtime: Literal["container", "vm"] | None
    usage: Usage | None
    # How a container's first process last ended by itself, if it has.
    exit_status: int | None
    out_of_memory: bool
    restarts: int
    # Since 1.6.
    boots_from_volume: bool | UnsetType = UNSET
    # Since 1.6. Null if the caller may not learn it, or Keystone does not give it.
    project_name: str | UnsetType | None = UNSET
    # Since 1.7, and the host's word. Null unless it is a running container with a health check.
    health: Health | UnsetType | None = UNSET


class Servers(msgspec.Struct, frozen=True):
    """A page of servers."""

    servers: list[Server]
    links: list[Link]


class Exec(msgspec.Struct, frozen=True):
    """The way to a command's, log's or copy's stream. Use it once, within `expires_in` seconds."""

    gateway_url: str
    # The certificates by which the gateway is known, in PEM.
    authorities: str
    home: str
    # In base64.
    secret: bytes
    expires_in: int
