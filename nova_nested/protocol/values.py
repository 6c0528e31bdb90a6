"""What all messages are made of."""

from typing import Annotated

import msgspec
from msgspec import Meta

SECRET_BYTES = 32

Uuid = Annotated[str, Meta(pattern=r"\A[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\Z")]
Address = Annotated[str, Meta(pattern=r"\A[0-9a-f.:]{2,45}(/[0-9]{1,3})?\Z")]
Word = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9_.+-]{0,127}\Z")]
# Placement stores amounts as signed 32-bit integers.
Amount = Annotated[int, Meta(ge=0, lt=2**31)]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Value(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of a part of a message."""
