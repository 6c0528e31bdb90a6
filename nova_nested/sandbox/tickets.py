"""Who may open a stream, and what it may carry. No I/O."""

import dataclasses
import enum
from typing import Self

from oslo_utils import units

from nova_nested.common import pki
from nova_nested.db import records
from nova_nested.protocol import extents, streams

LIFETIME_SECONDS = 30
# Of one host: those that are open, and the tickets that wait.
MOST_STREAMS = 48
MOST_CONSOLES = 16
_CONSOLE_BYTES = units.Gi
# A host that drips its bytes is cut off at the latest when a transfer at this speed would be over.
_SLOWEST_BYTES_PER_SECOND = 32 * units.Ki


class Purpose(enum.StrEnum):
    """What a stream carries."""

    IMAGE = "image"
    SNAPSHOT = "snapshot"
    DISK_OUT = "leaving disk"
    DISK_IN = "arriving disk"
    CONSOLE = "console"


@dataclasses.dataclass(frozen=True)
class Terms:
    """All that one ticket allows."""

    host_id: str
    key_fingerprint: str | None
    purpose: Purpose
    server_id: str
    # Of the file, where the stream carries one.
    size: int

    @classmethod
    def of(cls, host: records.Host, purpose: Purpose, server_id: str, size: int = 0) -> Self:
        return cls(host.id, host.key_fingerprint, purpose, server_id, size)

    def admits(self, certificate: pki.HostCertificate) -> bool:
        shown = (certificate.host_id, pki.key_fingerprint(certificate.key))
        return shown == (self.host_id, self.key_fingerprint)

    def grant(self, idle_seconds: float) -> streams.Grant:
        if self.purpose is Purpose.CONSOLE:
            return streams.Grant(_CONSOLE_BYTES, None)
        is_from_host = self.purpose in (Purpose.SNAPSHOT, Purpose.DISK_OUT)
        return streams.Grant(extents.most_bytes(self.size) if is_from_host else 0, idle_seconds)

    def longest_seconds(self, patience: float) -> float:
        """After which the stream is cut, however busy it is."""
        if self.purpose is Purpose.CONSOLE:
            return float("inf")
        return patience + self.size / _SLOWEST_BYTES_PER_SECOND
