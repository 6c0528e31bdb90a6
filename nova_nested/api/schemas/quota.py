"""A project's quota."""

from typing import Annotated

import msgspec
from msgspec import UNSET, Meta, UnsetType

from nova_nested.api.schemas.common import Input

Limit = Annotated[
    int, Meta(ge=0, lt=2**31, description="from 0 to 2147483647, or null for the default")
]


class QuotaChange(Input, frozen=True, kw_only=True):
    """The limits to change."""

    zones: Limit | UnsetType | None = UNSET
    hosts: Limit | UnsetType | None = UNSET
    tokens: Limit | UnsetType | None = UNSET
    pools: Limit | UnsetType | None = UNSET
    zone_vcpus: Limit | UnsetType | None = UNSET
    zone_memory_mb: Limit | UnsetType | None = UNSET
    zone_disk_gb: Limit | UnsetType | None = UNSET


class Quota(msgspec.Struct, frozen=True):
    """A project's limits."""

    project_id: str
    zones: int
    hosts: int
    tokens: int
    pools: int
    zone_vcpus: int
    zone_memory_mb: int
    zone_disk_gb: int
