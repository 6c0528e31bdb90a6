"""The history of zones and hosts."""

import msgspec

from nova_nested.api.schemas.common import Link
from nova_nested.db.records import Event


class Events(msgspec.Struct, frozen=True):
    """A page of events, newest first."""

    events: list[Event]
    links: list[Link]
