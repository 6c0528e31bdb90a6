"""Servers on delegated hosts."""

from typing import Literal

import msgspec

from nova_nested.api.schemas.common import Id, Link, ListQuery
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


class Server(msgspec.Struct, frozen=True):
    """A server on a delegated host."""

    id: str
    name: str
    project_id: str
    status: str
    size: Size
    zone_id: str
    # Null for a member, who does not see the zone's hosts.
    host_id: str | None
    host_name: str | None
    # The rest is the host's own word. These two are null if the host gives none.
    runtime: Literal["container", "vm"] | None
    usage: Usage | None
    # How a container's first process last ended by itself, if it has.
    exit_status: int | None
    out_of_memory: bool
    restarts: int


class Servers(msgspec.Struct, frozen=True):
    """A page of servers."""

    servers: list[Server]
    links: list[Link]


class Exec(msgspec.Struct, frozen=True):
    """The way to one command's stream. It can be used once, within `expires_in` seconds."""

    gateway_url: str
    # The certificates by which the gateway is known, in PEM.
    authorities: str
    home: str
    # In base64.
    secret: bytes
    expires_in: int
