"""The meetings at this worker's gateway: pairs of grants that join a host to a tunnel service."""

import collections
import dataclasses
import secrets
import threading
import time

from oslo_log import log

from nova_nested.common import grants
from nova_nested.db import engine, tunnels

LOG = log.getLogger(__name__)

# A meeting that carries no port, and that no host's thread has asked for, goes after this long.
_UNWANTED_SECONDS = 120
# So does one of another worker's host that has no streams, for longer than a gateway restarts.
_REPLACED_SECONDS = 30


@dataclasses.dataclass(eq=False)
class Meeting:
    """The two grants of one tunnel, by their secrets."""

    host_id: str
    service: str
    key_fingerprint: str | None
    for_host: bytes
    for_service: bytes
    wanted_at: float = dataclasses.field(default_factory=lambda: time.monotonic())
    # When it was last known not to be replaced by another worker's.
    current_at: float = dataclasses.field(default_factory=lambda: time.monotonic())


class Meetings:
    """Keeps a meeting until there is a reason to revoke it. A stop of the worker is none."""

    def __init__(self, folder: grants.GrantFolder, worker_id: str) -> None:
        self._folder, self._worker_id = folder, worker_id
        self._lock = threading.Lock()
        self._known = {(each.host_id, each.service): each for each in _left_in(folder)}

    def open(self, host_id: str, key_fingerprint: str, service: str) -> Meeting:
        """The meeting of a host with a service, which is made unless there is one for that key."""
        with self._lock:
            meeting = self._known.get((host_id, service))
            if meeting is None or meeting.key_fingerprint != key_fingerprint:
                self._revoke(meeting)
                name = f"{secrets.token_hex(16)} {service}"
                for_host, for_service = (
                    self._folder.issue(
                        grants.Grant(host_id=host_id, key_fingerprint=key, meeting=name)
                    )
                    for key in (key_fingerprint, None)
                )
                meeting = Meeting(host_id, service, key_fingerprint, for_host, for_service)
                self._known[host_id, service] = meeting
            meeting.wanted_at = time.monotonic()
            return meeting

    def is_joined(self, meeting: Meeting) -> bool:
        """Whether the gateway has a stream from each end."""
        return self._folder.is_carried(meeting.for_host)

    def revoke(self, meeting: Meeting) -> None:
        with self._lock:
            self._revoke(meeting)

    def revoke_all(self, host_id: str) -> None:
        with self._lock:
            for each in [each for each in self._known.values() if each.host_id == host_id]:
                self._revoke(each)

    def sweep(self, database: engine.Database, are_enabled: bool) -> None:
        """Revoke the meetings that are over, also of hosts that this worker does not serve."""
        with self._lock:
            known = list(self._known.values())
        if not known:
            return
        with database.transaction() as connection:
            sessions = tunnels.sessions(connection, {each.host_id for each in known})
            in_use = tunnels.in_use(connection)
        for each in known:
            session, now = sessions.get(each.host_id), time.monotonic()
            is_elsewhere = session and session.worker_id not in (None, self._worker_id)
            if not is_elsewhere or self.is_joined(each):
                each.current_at = now
            is_unwanted = now - each.wanted_at > _UNWANTED_SECONDS
            if not are_enabled:
                why = "tunnels are switched off"
            elif session is None or session.key_fingerprint != each.key_fingerprint:
                why = "its key is no longer admitted"
            elif is_unwanted and (each.host_id, each.service) not in in_use:
                why = "it has no port there"
            elif now - each.current_at > _REPLACED_SECONDS:
                why = "another worker has given it a tunnel"
            else:
                continue
            LOG.info("Host %s loses its tunnel to %s: %s", each.host_id, each.service, why)
            self.revoke(each)

    def _revoke(self, meeting: Meeting | None) -> None:
        if meeting and self._known.get((meeting.host_id, meeting.service)) is meeting:
            for secret in (meeting.for_host, meeting.for_service):
                self._folder.revoke(secret)
            del self._known[meeting.host_id, meeting.service]


def _left_in(folder: grants.GrantFolder) -> list[Meeting]:
    """The meetings from before a restart. A grant that a crash has left alone is revoked."""
    by_name: dict[str, list[tuple[bytes, grants.Grant]]] = collections.defaultdict(list)
    for secret, grant in folder.all().items():
        if grant.meeting:
            by_name[grant.meeting].append((secret, grant))
    found = []
    for name, ends in by_name.items():
        match sorted(ends, key=lambda each: each[1].key_fingerprint is None):
            case [(for_host, grant), (for_service, _)]:
                service, key = name.partition(" ")[2], grant.key_fingerprint
                found.append(Meeting(grant.host_id, service, key, for_host, for_service))
            case _:
                folder.revoke(ends[0][0])
    return found
