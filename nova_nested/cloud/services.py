"""Nova's service records, by way of our middleware, which spares nova-api most of the work."""

import contextlib
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

from nova_nested.cloud import rest
from nova_nested.common import names

T = TypeVar("T")

_HEARTBEAT_SECONDS = 10


def listed(cloud: rest.Cloud, binary: str, kind: type[T]) -> tuple[list[T], str | None]:
    """Nova's services, with the name of its default zone in place of its own compute services.

    Nova lists all of them itself while the middleware is missing, or a cell is down.
    """
    answer = None
    with contextlib.suppress(rest.NotFound, rest.Unavailable):
        answer = cloud.nova.get(names.SERVICES_PATH, dict[str, Any], binary=binary)
    answer = answer or cloud.nova.get("/os-services", dict[str, Any], binary=binary)
    return [msgspec.convert(each, kind) for each in answer["services"]], answer.get("default_zone")


def report_up(cloud: rest.Cloud, hosts: Sequence[str]) -> list[str]:
    """Return those whose heartbeat Nova has recorded."""
    body = {"hosts": hosts}
    answer = cloud.nova.send("PUT", names.HEARTBEATS_PATH, body, timeout=_HEARTBEAT_SECONDS)
    return list(answer["hosts"])
