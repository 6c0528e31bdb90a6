"""What decides where a server can move: its ties to other servers, and Nova's scheduler."""

import dataclasses
from collections.abc import Collection

import msgspec

from nova_nested.cloud import rest
from nova_nested.common import names


@dataclasses.dataclass(frozen=True)
class Ties:
    """How a server's place depends on other servers. None of it changes after its create."""

    # Those that its hints `same_host` and `different_host` name.
    follows: frozenset[str] = frozenset()
    avoids: frozenset[str] = frozenset()
    # The ID of its group, if that has the policy `affinity`.
    group: str | None = None


class Destination(msgspec.Struct, frozen=True):
    """The scheduler's answer: a host, or why there is none in words for the server's user."""

    host_id: str | None
    reason: str | None


def ties(cloud: rest.Cloud, server_id: str) -> Ties:
    try:
        shown = cloud.nova.send("GET", f"/servers/{server_id}", microversion="2.100")["server"]
        groups = [
            cloud.nova.send("GET", f"/os-server-groups/{each}")["server_group"]
            for each in shown.get("server_groups") or ()
        ]
    except rest.NotFound:
        return Ties()
    hints = shown.get("scheduler_hints") or {}
    return Ties(
        frozenset(hints.get("same_host", ())),
        frozenset(hints.get("different_host", ())),
        next((each["id"] for each in groups if each["policy"] == "affinity"), None),
    )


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
