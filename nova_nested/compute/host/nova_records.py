"""Reading Nova's records of servers and moves as they are now."""

from collections.abc import Collection
from typing import Any

from nova import objects


def server(context: Any, server_id: str) -> Any:
    attributes = ["metadata", "system_metadata", "flavor", "info_cache"]
    return objects.Instance.get_by_uuid(context, server_id, expected_attrs=attributes)


def servers(context: Any, server_ids: Collection[str]) -> dict[str, Any]:
    """The servers that have a record, by their IDs, without their flavors and ports."""
    if not server_ids:
        return {}
    wanted = {"uuid": list(server_ids)}
    found = objects.InstanceList.get_by_filters(context, wanted, expected_attrs=[])
    return {each.uuid: each for each in found}


def move(context: Any, move_id: int) -> Any:
    """A move's record. A message may have waited in the broker while its move went on."""
    return objects.Migration.get_by_id(context.elevated(), move_id)


def latest_move(context: Any, server_id: str) -> Any:
    found = objects.MigrationList.get_by_filters(context, {"instance_uuid": server_id})
    return max(found, key=lambda each: each.id, default=None)
