"""Pools."""

import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType

from nova_nested.api.schemas import host, zone
from nova_nested.api.schemas.common import Id, Input, Link, ListQuery
from nova_nested.db.records import Condition, Status

Size = Annotated[int, Meta(ge=0, le=1000, description="a whole number from 0 to 1000")]
Bound = Annotated[int, Meta(ge=1, le=1000, description="from 1 to 1000, or null for none")]
Fewest = Annotated[
    int, Meta(ge=0, le=1000, description="from 0 to 1000, or null for none. 0 since 1.7")
]
Headroom = Annotated[
    int, Meta(ge=0, le=1000, description="hosts' worth from 0 to 1000, or null. Since 1.7")
]
IdleMinutes = Annotated[
    int, Meta(ge=0, le=10080, description="minutes from 0 to 10080, or null. Since 1.7")
]
Consolidate = Annotated[
    Literal["live", "cold", "never"], Meta(description="live, cold or never. Since 1.7")
]
VolumeSize = Annotated[
    int, Meta(ge=1, le=2**20, description="GiB, or null for the flavor's disk. Since 1.2")
]
Groups = Annotated[tuple[Id, ...], Meta(max_length=32, description="up to 32 security group IDs")]


class _Settings(Input, frozen=True, kw_only=True):
    size: Size | UnsetType = UNSET
    min_size: Fewest | UnsetType | None = UNSET
    max_size: Bound | UnsetType | None = UNSET
    headroom: Headroom | UnsetType | None = UNSET
    idle_minutes: IdleMinutes | UnsetType | None = UNSET
    consolidate: Consolidate | UnsetType = UNSET
    heal: bool | UnsetType = UNSET
    availability_zone: host.Name | UnsetType | None = UNSET
    key_name: host.Name | UnsetType | None = UNSET
    security_groups: Groups | UnsetType = UNSET
    wanted_attachment: host.Attachment | UnsetType = UNSET
    root_volume_gb: VolumeSize | UnsetType | None = UNSET


class PoolChange(_Settings, frozen=True, kw_only=True):
    """The settings of a pool to change."""

    flavor_id: host.Name | UnsetType = UNSET
    image_id: Id | UnsetType = UNSET
    network_id: Id | UnsetType = UNSET
    # Have parents booted as the caller from now on.
    renew_trust: bool = False


class NewPool(_Settings, frozen=True, kw_only=True):
    """A pool to create."""

    zone_id: Id
    name: zone.Name
    flavor_id: host.Name
    image_id: Id
    network_id: Id


class PoolQuery(ListQuery, frozen=True, kw_only=True):
    """Which pools to list."""

    zone_id: Id | None = None


class Pool(msgspec.Struct, frozen=True):
    """A number of hosts that are booted and joined for their owner."""

    id: str
    name: str
    zone_id: str
    project_id: str
    flavor_id: str
    image_id: str
    network_id: str
    availability_zone: str | None
    key_name: str | None
    security_groups: tuple[str, ...]
    wanted_attachment: str
    # How many hosts are wanted.
    size: int
    min_size: int | None
    max_size: int | None
    heal: bool
    trust_id: str
    status: Status
    conditions: tuple[Condition, ...]
    created_at: datetime.datetime
    updated_at: datetime.datetime
    root_volume_gb: VolumeSize | UnsetType | None = UNSET
    # Since 1.6. The hosts that it has, less those kept only for their disks, and the READY ones.
    host_count: int | UnsetType = UNSET
    ready_count: int | UnsetType = UNSET
    # Since 1.6. Null if the caller may not learn it, or Keystone does not give it.
    project_name: str | UnsetType | None = UNSET
    # Since 1.7.
    headroom: int | UnsetType | None = UNSET
    idle_minutes: int | UnsetType | None = UNSET
    consolidate: str | UnsetType = UNSET
    # Since 1.7. The servers that wait in BUILD for a host of the pool.
    waiting_count: int | UnsetType = UNSET


class Pools(msgspec.Struct, frozen=True):
    """A page of pools."""

    pools: list[Pool]
    links: list[Link]
