"""The projects that a zone is shared with."""

from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType

from nova_nested.api.schemas.common import Input, LateLinks, ProjectId

Limit = Annotated[int, Meta(ge=0, lt=2**31, description="from 0 to 2147483647, or null for none")]
Answer = Annotated[Literal["accepted", "rejected"], Meta(description="accepted or rejected")]


class _Share(Input, frozen=True, kw_only=True):
    max_servers: Limit | UnsetType | None = UNSET
    max_vcpus: Limit | UnsetType | None = UNSET
    max_memory_mb: Limit | UnsetType | None = UNSET


class NewMember(_Share, frozen=True, kw_only=True):
    """A project to invite."""

    project_id: ProjectId


class MemberChange(_Share, frozen=True, kw_only=True):
    """A member's answer, or a change to its share."""

    status: Answer | UnsetType = UNSET


class Member(msgspec.Struct, frozen=True):
    """A project that is invited to a zone."""

    zone_id: str
    project_id: str
    # "none" for a project that has servers in the zone without being a member of it.
    status: Literal["pending", "accepted", "rejected", "none"]
    max_servers: int | None = None
    max_vcpus: int | None = None
    max_memory_mb: int | None = None
    # Since 1.6. The zone's owner learns it once the project has accepted.
    project_name: str | UnsetType | None = UNSET


class MemberWithUsage(Member, frozen=True):
    """A member, with what its servers take."""

    servers: int = 0
    vcpus: int = 0
    memory_mb: int = 0


class Members(msgspec.Struct, frozen=True):
    """The members of a zone."""

    members: list[MemberWithUsage]
    links: LateLinks = UNSET
