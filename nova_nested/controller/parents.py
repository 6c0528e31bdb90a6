"""Keeping the records of parents up to date with Nova."""

import datetime
from collections.abc import Iterable

import msgspec

from nova_nested.cloud import rest, servers
from nova_nested.db import engine, hosts, records

# Covers clocks that disagree, and a change that commits after its timestamp.
_OVERLAP = datetime.timedelta(seconds=60)


class ParentWatcher:
    """Looks each parent up once, and after that asks Nova only what has changed."""

    def __init__(self, database: engine.Database, cloud: rest.Cloud) -> None:
        self._database = database
        self._cloud = cloud
        self._seen: dict[str, servers.Server | None] = {}
        self._last_look = records.now()

    def refresh(self, every: Iterable[records.Host]) -> bool:
        """Read the parents again, and return whether a record may have changed."""
        started, has_news = records.now(), False
        watched = {h.parent_id: h for h in every if h.parent_id and not h.parent_is_gone}
        self._seen = {key: server for key, server in self._seen.items() if key in watched}
        current = {key: servers.get(self._cloud, key) for key in watched.keys() - self._seen.keys()}
        if self._seen:
            changed = servers.changed_since(self._cloud, self._last_look - _OVERLAP)
            current |= {each.id: each for each in changed if each.id in watched}
        for server_id, server in current.items():
            if server_id not in self._seen or self._seen[server_id] != server:
                self._record(watched[server_id], server)
                self._seen[server_id], has_news = server, True
        self._last_look = started
        return has_news

    def _record(self, host: records.Host, server: servers.Server | None) -> None:
        if host.parent is None or (server and server.status == "UNKNOWN"):
            return
        if server is None or server.status == "DELETED":
            parent = msgspec.structs.replace(host.parent, state=records.ParentState.GONE)
        else:
            parent = servers.as_parent(self._cloud, server)
        if parent != host.parent:
            self._database.run(hosts.update, host.id, parent=parent)
