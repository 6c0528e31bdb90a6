"""What all messages are made of."""

from typing import Annotated

import msgspec
from msgspec import Meta

SECRET_BYTES = 32

# A UUID in lower case, with hyphens.
Uuid = Annotated[str, Meta(pattern=r"\A[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\Z")]
# An IPv4 or IPv6 address, with or without a prefix length.
Address = Annotated[str, Meta(pattern=r"\A[0-9a-f.:]{2,45}(/[0-9]{1,3})?\Z")]
# A name or a version, without spaces.
Word = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9_.+-]{0,127}\Z")]
# A number that fits Placement, which stores amounts as signed 32-bit integers.
Amount = Annotated[int, Meta(ge=0, lt=2**31)]
# A counter, or a number of bytes.
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Value(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of a part of a message."""
