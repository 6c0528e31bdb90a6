"""The flavors that fit a zone or a host."""

import msgspec

from nova_nested.api.schemas.common import LateLinks
from nova_nested.protocol.messages import Size


class Flavor(msgspec.Struct, frozen=True):
    """One of Nova's flavors, and how many more servers of it there is room for."""

    id: str
    name: str
    size: Size
    room: int


class Flavors(msgspec.Struct, frozen=True):
    """The flavors that still fit, smallest first."""

    flavors: list[Flavor]
    links: LateLinks = msgspec.UNSET
