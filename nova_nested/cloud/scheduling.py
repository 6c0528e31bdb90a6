"""What decides where a server can move: its ties to other servers, and Nova's scheduler."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, Self

import msgspec

from nova_nested.cloud import rest
from nova_nested.common import names


@dataclasses.dataclass(frozen=True)
class Group:
    """A server group."""

    id: str
    policy: str
    most_per_host: int = 1

    @property
    def keeps_apart(self) -> bool:
        return self.policy.endswith("anti-affinity")


@dataclasses.dataclass(frozen=True)
class Ties:
    """How a server's place depends on other servers. None of it changes after its create."""

    # Those that its hints `same_host` and `different_host` name.
    follows: frozenset[str] = frozenset()
    avoids: frozenset[str] = frozenset()
    member_of: Group | None = None

    @classmethod
    def of(cls, hints: Mapping[str, Any] | None, group: Group | None) -> Self:
        named = ((hints or {}).get(each, ()) for each in ("same_host", "different_host"))
        follows, avoids = map(frozenset, named)
        return cls(follows, avoids, group)

    @property
    def group(self) -> str | None:
        """The ID of its group, if that has the policy `affinity`."""
        return self.member_of.id if self.member_of and self.member_of.policy == "affinity" else None


class Destination(msgspec.Struct, frozen=True):
    """The scheduler's answer: a host, or why there is none in words for the server's user."""

    host_id: str | None
    reason: str | None


def ties(cloud: rest.Cloud, server_id: str) -> Ties:
    try:
        shown = cloud.nova.send("GET", f"/servers/{server_id}", microversion="2.100")["server"]
        groups = [_group(_show_group(cloud, each)) for each in shown.get("server_groups") or ()]
    except rest.NotFound:
        return Ties()
    return Ties.of(shown.get("scheduler_hints"), next(iter(groups), None))


def members(cloud: rest.Cloud, group: Group) -> list[str]:
    try:
        return list(_show_group(cloud, group.id)["members"])
    except rest.NotFound:
        return []


def groups_by_member(cloud: rest.Cloud) -> dict[str, Group]:
    """The groups of all projects. Nova's list has no links, and the operator limits its length."""
    found: dict[str, Group] = {}
    offset = 0
    while page := cloud.nova.get(
        "/os-server-groups", dict[str, Any], all_projects=True, offset=offset
    )["server_groups"]:
        found |= {member: _group(each) for each in page for member in each["members"]}
        offset += len(page)
    return found


def _show_group(cloud: rest.Cloud, group_id: str) -> Any:
    return cloud.nova.send("GET", f"/os-server-groups/{group_id}")["server_group"]


def _group(shown: Mapping[str, Any]) -> Group:
    return Group(shown["id"], shown["policy"], int(shown["rules"].get("max_server_per_host", 1)))


def destination(
    cloud: rest.Cloud,
    server_id: str,
    host_id: str | None = None,
    *,
    ignore: Collection[str] = (),
    as_if_emptied: bool = False,
    beside: str | None = None,
) -> Destination:
    """Where the scheduler would move a server now. `middleware.destinations` has the terms."""
    asked = {"host": host_id, "ignore": sorted(ignore), "as_if_emptied": as_if_emptied}
    path = names.DESTINATION_PATH.format(id=server_id)
    return msgspec.convert(cloud.nova.send("POST", path, asked | {"beside": beside}), Destination)
