"""Whether Nova's schedulers run our filters."""

import dataclasses
import datetime

import msgspec

from nova_nested.cloud import rest, services
from nova_nested.common import filter_heartbeats


class _Service(msgspec.Struct, frozen=True):
    host: str
    state: str = "down"
    # In UTC, though it does not say so.
    updated_at: datetime.datetime | None = None


@dataclasses.dataclass(frozen=True)
class Schedulers:
    """The hosts of those that are up, and of those among them without our filters."""

    up: list[str]
    unfiltered: list[str]
    # The filters of the first release give no sign.
    has_any_sign: bool


def look(cloud: rest.Cloud) -> Schedulers:
    found, _ = services.listed(cloud, "nova-scheduler", _Service)
    reported_at = {
        each.host: each.updated_at.replace(tzinfo=datetime.UTC)
        for each in found
        if each.state == "up" and each.updated_at
    }
    query = {"name": f"startswith:{filter_heartbeats.PREFIX}"}
    traits = cloud.placement.get("/traits", dict[str, list[str]], **query)["traits"]
    return Schedulers(
        sorted(reported_at), filter_heartbeats.lacking(reported_at, traits), bool(traits)
    )
