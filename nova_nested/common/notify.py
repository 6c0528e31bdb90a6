"""Notifications, for audit and billing. They carry only the fields that are listed here."""

import queue
import socket
from collections.abc import Callable
from typing import Any

import msgspec
import oslo_messaging
from oslo_config import cfg
from oslo_log import log

from nova_nested.common import threads
from nova_nested.db import records

LOG = log.getLogger(__name__)

VERSION = "1.0"
Notify = Callable[[str, dict[str, Any]], None]

_MOST_WAITING = 10_000
_COMMON = ("id", "name", "project_id", "status", "conditions")
_FIELDS: dict[type, tuple[str, ...]] = {
    records.Zone: (
        *_COMMON,
        "availability_zone",
        "description",
        "packing",
        "prepaid",
        "networks",
        "public",
        "trusted",
        "heal",
    ),
    records.Host: (
        *_COMMON,
        *("zone_id", "parent_id", "depth", "quarantine"),
        *("reserved_vcpus", "reserved_memory_mb", "reserved_disk_gb"),
        *("cpu_ratio", "memory_ratio", "disk_ratio", "wanted_attachment"),
        *("disabled", "is_approved", "pool_id"),
    ),
    records.Member: records.Member.__struct_fields__,
    records.Pool: (
        *_COMMON,
        "zone_id",
        "flavor_id",
        "image_id",
        "size",
        "min_size",
        "max_size",
        "headroom",
        "idle_minutes",
        "consolidate",
        "heal",
    ),
    records.Quota: records.Quota.__struct_fields__,
}


def payload(record: records.Record, **more: object) -> dict[str, Any]:
    fields = {name: getattr(record, name) for name in _FIELDS[type(record)]}
    return {"version": VERSION, **msgspec.to_builtins(fields), **more}


class Notifier:
    """Sends notifications, from a thread of its own so that a dead broker holds up nobody."""

    def __init__(self, conf: cfg.ConfigOpts, program: str) -> None:
        self._notifier = oslo_messaging.Notifier(
            oslo_messaging.get_notification_transport(conf), f"{program}:{socket.gethostname()}"
        )
        self._waiting: queue.Queue[tuple[str, dict[str, Any]]] = queue.Queue(_MOST_WAITING)
        threads.start(self._send_forever)

    def __call__(self, event: str, content: dict[str, Any]) -> None:
        try:
            self._waiting.put_nowait((f"nested.{event}", content))
        except queue.Full:
            LOG.error("The broker takes no notifications. Dropped %s: %r", event, content)

    def _send_forever(self) -> None:
        while True:
            # No request context goes along, since that holds the caller's token.
            self._notifier.info({}, *self._waiting.get())
