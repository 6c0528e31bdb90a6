"""Zones."""

import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType

from nova_nested.api.schemas.common import END, PRINTABLE, Id, Input, Link, ListQuery
from nova_nested.api.schemas.device import Devices
from nova_nested.db.records import Condition, Status
from nova_nested.protocol.messages import Size

Name = Annotated[
    str,
    Meta(
        pattern=rf"^[a-z0-9][a-z0-9._-]*{END}",
        max_length=63,
        description="1 to 63 lower-case letters, digits, dots, dashes or underscores, "
        "starting with a letter or a digit",
    ),
]
Description = Annotated[
    str,
    Meta(
        pattern=rf"^{PRINTABLE}*{END}",
        max_length=255,
        description="one line of up to 255 characters",
    ),
]
Packing = Annotated[Literal["spread", "pack"], Meta(description="spread or pack")]
CpuModel = Annotated[
    str,
    Meta(
        pattern=rf"^[A-Za-z0-9][A-Za-z0-9._-]*{END}",
        max_length=40,
        description="one of QEMU's CPU models, or null for each host's own. Since 1.3",
    ),
]
Networks = Annotated[tuple[Id, ...], Meta(max_length=256, description="up to 256 network IDs")]


class ZoneChange(Input, frozen=True, kw_only=True):
    """The settings of a zone to change."""

    description: Description | UnsetType = UNSET
    packing: Packing | UnsetType = UNSET
    prepaid: bool | UnsetType = UNSET
    networks: Networks | UnsetType = UNSET
    public: bool | UnsetType = UNSET
    trusted: bool | UnsetType = UNSET
    cpu_model: CpuModel | UnsetType | None = UNSET
    # Since 1.7.
    heal: bool | UnsetType = UNSET


class NewZone(ZoneChange, frozen=True, kw_only=True):
    """A zone to create."""

    name: Name
    availability_zone: Name | UnsetType = UNSET


class ZoneQuery(ListQuery, frozen=True, kw_only=True):
    """Which zones to list."""

    member_status: Annotated[
        Literal["accepted", "pending", "rejected", "all"],
        Meta(description="accepted, pending, rejected or all"),
    ] = "accepted"


class Zone(msgspec.Struct, frozen=True):
    """A project's group of hosts, which Nova shows as an availability zone."""

    id: str
    name: str
    description: str
    project_id: str
    availability_zone: str
    packing: str
    prepaid: bool
    networks: tuple[str, ...]
    public: bool
    trusted: bool
    status: Status
    conditions: tuple[Condition, ...]
    created_at: datetime.datetime
    updated_at: datetime.datetime
    cpu_model: CpuModel | UnsetType | None = UNSET
    # Since 1.5. Null for one who neither owns the zone nor is its member, and the last two also
    # while Placement does not answer. Only hosts that are READY have anything free, and a
    # member has no more free than is left of its share.
    capacity: Size | UnsetType | None = UNSET
    used: Size | UnsetType | None = UNSET
    free: Size | UnsetType | None = UNSET
    # Since 1.6. Null if the caller may not learn it, or Keystone does not give it.
    project_name: str | UnsetType | None = UNSET
    # Since 1.6. Why `used` or `free` is null, if Placement or Nova is the cause.
    usage_error: str | UnsetType | None = UNSET
    # Since 1.7. A lost host's servers start on other hosts, if nothing local would be lost.
    heal: bool | UnsetType = UNSET
    # Since 1.7. Those of all its hosts. Null when `capacity` is.
    devices: list[Devices] | UnsetType | None = UNSET


class Zones(msgspec.Struct, frozen=True):
    """A page of zones."""

    zones: list[Zone]
    links: list[Link]
