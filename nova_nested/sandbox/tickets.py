"""Who may open a stream, and what it may carry. No I/O."""

import dataclasses
import enum
from collections.abc import Iterable
from typing import Self

from oslo_utils import units

from nova_nested.common import pki
from nova_nested.db import records
from nova_nested.protocol import extents, streams

UPGRADE = "The host's agent is too old. Its owner has to upgrade it."
LIFETIME_SECONDS = 30
# Of one host: those that are open, and the tickets that wait.
MOST_STREAMS = 48
MOST_CONSOLES = 16
# These are counted apart, so that users' sessions never keep a disk from moving.
MOST_EXECS, MOST_EXECS_OF_SERVER = 64, 16
_EXEC_BYTES = 64 * units.Gi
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
    DISPLAY = "display"
    # The memory or one disk of a running VM, in either direction.
    LIVE_MIGRATION = "live migration"
    EXEC = "exec"
    # The other end of an exec. It is a user's, who has the ticket and no certificate.
    EXEC_USER = "user's exec"

    @property
    def is_move(self) -> bool:
        return self in (Purpose.DISK_OUT, Purpose.DISK_IN, Purpose.LIVE_MIGRATION)

    @property
    def is_exec(self) -> bool:
        return self in (Purpose.EXEC, Purpose.EXEC_USER)


# Whoever opens one of these ends it.
_ENDLESS = (Purpose.DISPLAY, Purpose.LIVE_MIGRATION)


@dataclasses.dataclass(frozen=True)
class Terms:
    """All that one ticket allows."""

    host_id: str
    key_fingerprint: str | None
    purpose: Purpose
    server_id: str
    # Of the file, where the stream carries one.
    size: int
    needs_upgrade: bool = False
    # The host with which this one exchanges the bytes directly. The stream then carries none.
    direct_to: str | None = None

    @classmethod
    def of(cls, host: records.Host, purpose: Purpose, server_id: str, size: int = 0) -> Self:
        return cls(host.id, host.key_fingerprint, purpose, server_id, size, host.needs_upgrade)

    def admits(self, certificate: pki.HostCertificate | None) -> bool:
        if certificate is None or self.purpose is Purpose.EXEC_USER:
            return certificate is None and self.purpose is Purpose.EXEC_USER
        shown = (certificate.host_id, pki.key_fingerprint(certificate.key))
        return shown == (self.host_id, self.key_fingerprint)

    def limits(self, idle_seconds: float) -> streams.Limits:
        if self.direct_to:
            return streams.Limits(0, None)
        if self.purpose is Purpose.CONSOLE:
            return streams.Limits(_CONSOLE_BYTES, None)
        if self.purpose in _ENDLESS:
            return streams.UNLIMITED
        if self.purpose.is_exec:
            return streams.Limits(_EXEC_BYTES, None)
        is_from_host = self.purpose in (Purpose.SNAPSHOT, Purpose.DISK_OUT)
        return streams.Limits(extents.most_bytes(self.size) if is_from_host else 0, idle_seconds)

    def longest_seconds(self, patience: float) -> float:
        """The seconds after which the stream is cut, however busy it is."""
        if self.purpose in (Purpose.CONSOLE, *_ENDLESS) or self.purpose.is_exec:
            return float("inf")
        return patience + self.size / _SLOWEST_BYTES_PER_SECOND


def refusal(wanted: Terms, issued: Iterable[Terms]) -> str | None:
    """Why the host may not have one more stream, if it may not."""
    if wanted.needs_upgrade:
        return UPGRADE
    own = [each for each in issued if each.host_id == wanted.host_id]
    execs = [each.server_id for each in own if each.purpose is Purpose.EXEC]
    others = sum(not each.purpose.is_exec for each in own)
    if wanted.purpose is Purpose.EXEC and execs.count(wanted.server_id) >= MOST_EXECS_OF_SERVER:
        return f"The server has {MOST_EXECS_OF_SERVER} commands running. End some, and try again."
    if wanted.purpose is Purpose.EXEC and len(execs) >= MOST_EXECS:
        return f"The server's host has {MOST_EXECS} commands running. Try again later."
    if not wanted.purpose.is_exec and others >= MOST_STREAMS:
        return f"The delegated host has {others} streams open. Try again when some have ended."
    return None
