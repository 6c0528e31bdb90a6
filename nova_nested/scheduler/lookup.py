"""Finding nested zones in Nova's API database."""

from typing import Any

from nova import exception, objects

from nova_nested import marks


def zone_named(context: Any, availability_zone: str) -> marks.ZoneMarks | None:
    # Nova's search by metadata loads only the item that matched, so each needs loading again.
    for match in objects.AggregateList.get_by_metadata(
        context, key=marks.AVAILABILITY_ZONE, value=availability_zone
    ):
        try:
            aggregate = objects.Aggregate.get_by_id(context, match.id)
        except exception.AggregateNotFound:
            continue
        zone = marks.ZoneMarks.from_metadata(aggregate.metadata)
        # MariaDB also matches other cases and trailing spaces, which Nova's own checks do not.
        if zone and zone.availability_zone == availability_zone:
            return zone
    return None


def all_zones(context: Any) -> list[marks.ZoneMarks]:
    aggregates = objects.AggregateList.get_all(context)
    return list(filter(None, (marks.ZoneMarks.from_metadata(a.metadata) for a in aggregates)))
