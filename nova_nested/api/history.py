"""The words in which a zone's history tells what a user did."""

from collections.abc import Sequence

import msgspec

from nova_nested.cloud import servers
from nova_nested.db import events

_DEEDS = {
    "zone.create": "Created the zone.",
    "zone.delete": "Asked for the zone to be deleted.",
    "member.invite": "Invited the project.",
    "member.remove": "Removed the project.",
    "host.delegate": "Delegated the host.",
    "host.token": "Issued a new join token.",
    "host.drain": "Started a drain.",
    "host.evacuate": "Started an evacuation.",
    "host.reclaim": "Asked for the host to be reclaimed.",
    "pool.create": "Created the pool.",
    "pool.delete": "Asked for the pool to be deleted.",
}
_NAMED_AT_MOST = 15
_LONGEST_NAME = 64
_SETTINGS = (
    *("name", "description", "packing", "cpu_model", "prepaid", "networks", "public", "trusted"),
    *("max_servers", "max_vcpus", "max_memory_mb"),
    *("reserved_vcpus", "reserved_memory_mb", "reserved_disk_gb"),
    *("cpu_ratio", "memory_ratio", "disk_ratio", "wanted_attachment", "members_may_publish"),
    *("disabled", "is_approved", "quarantine"),
    *("flavor_id", "image_id", "network_id", "availability_zone", "key_name", "security_groups"),
    *("root_volume_gb", "size", "min_size", "max_size", "heal", "trust_id"),
    *("headroom", "idle_minutes", "consolidate"),
)


def describe(event: str, now: events.Subject, before: events.Subject | None) -> str | None:
    """The text of an event, or None for an update that has changed nothing."""
    if before is None:
        return _DEEDS[event]
    # A member's status is its answer. Any other's is the controller's.
    names = (*_SETTINGS, "status") if event == "member.update" else _SETTINGS
    values = ((name, getattr(before, name, None), getattr(now, name, None)) for name in names)
    changes = [
        f"{name.removeprefix('is_')} from {_shown(old)} to {_shown(new)}"
        for name, old, new in values
        if old != new
    ]
    return f"Changed {', '.join(changes)}." if changes else None


def forced_reclaim(deleted: Sequence[servers.Server]) -> str:
    named = ", ".join(f"{e.name[:_LONGEST_NAME]} ({e.id})" for e in deleted[:_NAMED_AT_MOST])
    more = f", and {len(deleted) - _NAMED_AT_MOST} more" * (len(deleted) > _NAMED_AT_MOST)
    what = (
        f"which deletes {len(deleted)} server(s): {named}{more}" if deleted else "with no servers"
    )
    return f"Asked for the host to be reclaimed by force, {what}."


def _shown(value: object) -> str:
    return msgspec.json.encode(value).decode()
