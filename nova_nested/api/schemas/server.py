"""Servers on delegated hosts."""

import msgspec


class Exec(msgspec.Struct, frozen=True):
    """The way to one command's stream. It can be used once, within `expires_in` seconds."""

    gateway_url: str
    # The certificates by which the gateway is known, in PEM.
    authorities: str
    home: str
    # In base64.
    secret: bytes
    expires_in: int
