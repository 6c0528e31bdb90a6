"""Version discovery."""

import msgspec

from nova_nested.api.schemas.common import Link

# Oldest first. Any change that a client can see adds one.
MICROVERSIONS = ("1.0", "1.1", "1.2", "1.3", "1.4", "1.5", "1.6", "1.7")


class Version(msgspec.Struct, frozen=True):
    """A major version of the API, with its range of microversions."""

    id: str
    status: str
    min_version: str
    max_version: str
    links: list[Link]


class Versions(msgspec.Struct, frozen=True):
    """All the major versions."""

    versions: list[Version]
