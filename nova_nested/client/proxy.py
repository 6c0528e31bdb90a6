"""`conn.nested_compute`, once `register` has been called or named as a cloud's vendor_hook."""

import contextlib
import datetime
import functools
import socket
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, TypeVar, cast, overload

from openstack import connection, exceptions, resource, service_description, utils

from nova_nested.client import (
    apply,
    backups,
    calls,
    flavor_copies,
    log_tail,
    moves,
    rebalances,
    streams,
    updates,
)
from nova_nested.client.resources import (
    NEWEST,
    Child,
    Event,
    Flavor,
    Host,
    Member,
    Pool,
    Quota,
    Server,
    Zone,
)
from nova_nested.common import server_lists

SERVICE_TYPE = "nested-compute"

R = TypeVar("R", Zone, Host, Pool)
W = TypeVar("W", bound=resource.Resource)
C = TypeVar("C", Zone, Host, Pool, Member, Quota)
_CONFIRMING = "1.6"


class Proxy(moves.MoveCalls, rebalances.RebalanceCalls, updates.UpdateCalls, backups.BackupCalls):
    """The calls of the nested compute API. Each takes a resource or its ID.

    Unlike in the SDK's own proxies, `ignore_missing` is false unless it is given.
    """

    def zones(self, **query: Any) -> Iterator[Zone]:
        return self._list(Zone, **query)

    def get_zone(self, zone: str | Zone) -> Zone:
        return self._get(Zone, zone)

    @overload
    def find_zone(self, name_or_id: str, ignore_missing: Literal[False] = False) -> Zone: ...

    @overload
    def find_zone(self, name_or_id: str, ignore_missing: bool) -> Zone | None: ...

    def find_zone(self, name_or_id: str, ignore_missing: bool = False) -> Zone | None:
        """The project's own goes before any that others share with it."""
        return self._by_name_or_id(Zone, name_or_id, ignore_missing, member_status="all")

    def create_zone(self, **attributes: Any) -> Zone:
        return self._create(Zone, **attributes)

    def update_zone(self, zone: str | Zone, **attributes: Any) -> Zone:
        return self._change(Zone, {"id": calls.segment(zone)}, attributes)

    def delete_zone(self, zone: str | Zone, ignore_missing: bool = False) -> None:
        self._delete(Zone, zone, ignore_missing=ignore_missing)

    def zone_events(self, zone: str | Zone, **query: Any) -> Iterator[Event]:
        """List a zone's events, newest first, with those of its hosts, pools and members."""
        return self._list(Event, base_path=f"/zones/{calls.segment(zone)}/events", **query)

    def zone_flavors(self, zone: str | Zone, **query: Any) -> Iterator[Flavor]:
        """List the flavors for which the zone's READY hosts have room."""
        return self._list(Flavor, base_path=f"/zones/{calls.segment(zone)}/flavors", **query)

    def plan_zones(self, declaration: str | bytes) -> list[apply.Change]:
        """How the cloud differs from the YAML of `zone apply`. Raises `declaration.Mistake`."""
        content = declaration.encode() if isinstance(declaration, str) else declaration
        return apply.plan(self._get_connection(), content)

    def apply_zones(self, declaration: str | bytes) -> list[apply.Change]:
        """Make those changes, and return them."""
        changes = self.plan_zones(declaration)
        for change in changes:
            change.make()
        return changes

    def create_prepaid_flavors(self, flavors: Iterable[Any], prefix: str = "nested.") -> list[Any]:
        """Copy ordinary flavors, given by name, ID or resource, for prepaid zones."""
        return flavor_copies.create_prepaid(self._get_connection(), flavors, prefix)

    def create_device_flavors(
        self,
        flavors: Iterable[Any],
        devices: Iterable[str],
        prefix: str = "nested.",
        prepaid: bool = False,
    ) -> list[Any]:
        """Copy ordinary flavors, and add devices, each given as TYPE[:MODEL][=COUNT]."""
        cloud = self._get_connection()
        return flavor_copies.create_with_devices(cloud, flavors, devices, prefix, prepaid)

    def members(self, zone: str | Zone, **query: Any) -> Iterator[Member]:
        return self._list(Member, zone_id=calls.segment(zone), **query)

    def invite_member(self, zone: str | Zone, project_id: Any, **share: Any) -> Member:
        return self._create(
            Member, zone_id=calls.segment(zone), project_id=calls.segment(project_id), **share
        )

    def update_member(self, zone: str | Zone, project_id: Any, **attributes: Any) -> Member:
        return self._change(
            Member, {"id": calls.segment(project_id), "zone_id": calls.segment(zone)}, attributes
        )

    def remove_member(
        self, zone: str | Zone, project_id: Any, ignore_missing: bool = False
    ) -> None:
        self._delete(
            Member,
            calls.segment(project_id),
            zone_id=calls.segment(zone),
            ignore_missing=ignore_missing,
        )

    def hosts(self, **query: Any) -> Iterator[Host]:
        return self._list(Host, **query)

    def get_host(self, host: str | Host) -> Host:
        return self._get(Host, host)

    @overload
    def find_host(self, name_or_id: str, ignore_missing: Literal[False] = False) -> Host: ...

    @overload
    def find_host(self, name_or_id: str, ignore_missing: bool) -> Host | None: ...

    def find_host(self, name_or_id: str, ignore_missing: bool = False) -> Host | None:
        return self._by_name_or_id(Host, name_or_id, ignore_missing)

    def delegate_host(self, **attributes: Any) -> Host:
        """Delegate a host. The result is the only place where its `join_token` ever shows."""
        return self._create(Host, **attributes)

    def update_host(self, host: str | Host, **attributes: Any) -> Host:
        return self._change(Host, {"id": calls.segment(host)}, attributes)

    def issue_token(self, host: str | Host) -> Host:
        return self._act(host, "token")

    def drain_plan(self, host: str | Host) -> list[dict[str, Any]]:
        """List the host's servers, each with a drain's `stop_reason` and `obstacle`, if any."""
        version = utils.maximum_supported_microversion(self, NEWEST) or "1.3"
        path: str | None = f"/hosts/{calls.segment(host)}/drain"
        found: list[dict[str, Any]] = []
        while path:
            page = self._call("GET", path, version).json()
            found += page["servers"]
            path = next((e["href"] for e in page.get("links", ()) if e["rel"] == "next"), None)
        return found

    def drain_host(self, host: str | Host) -> Host:
        return self._act(host, "drain")

    def evacuate_host(self, host: str | Host, servers: Iterable[Any] | None = None) -> Host:
        """Evacuate a host. With `servers`, it is refused unless the host has exactly those."""
        query = "" if servers is None else f"?{_confirmation(servers)}"
        return self._act(host, f"evacuate{query}", needs=None if servers is None else _CONFIRMING)

    def reclaim_host(
        self,
        host: str | Host,
        force: bool = False,
        ignore_missing: bool = False,
        servers: Iterable[Any] | None = None,
    ) -> None:
        """Reclaim a host. `force` deletes the servers that a disconnected host has now.

        With `servers`, such as those from `children`, it is refused unless it has exactly those.
        """
        path = f"/hosts/{calls.segment(host)}?force={str(force).lower()}"
        with contextlib.suppress(*[exceptions.NotFoundException] * ignore_missing):
            if servers is None:
                self._call("DELETE", path)
            else:
                self._call("DELETE", f"{path}&{_confirmation(servers)}", _CONFIRMING)

    def upgrade_host(self, host: str | Host) -> list[dict[str, Any]]:
        """Start to upgrade a host's agent. The one item has its `id`, `name` and `upgrade`."""
        return list(
            self._call("POST", f"/hosts/{calls.segment(host)}/upgrade", "1.7").json()["hosts"]
        )

    def upgrade_zone(self, zone: str | Zone) -> list[dict[str, Any]]:
        """Start to upgrade a zone's agents, one at a time. Each host has an item, as above."""
        return list(
            self._call("POST", f"/zones/{calls.segment(zone)}/upgrade", "1.7").json()["hosts"]
        )

    def host_events(self, host: str | Host, **query: Any) -> Iterator[Event]:
        """List a host's events, newest first."""
        return self._list(Event, base_path=f"/hosts/{calls.segment(host)}/events", **query)

    def host_flavors(self, host: str | Host, **query: Any) -> Iterator[Flavor]:
        """List the flavors for which the host has room."""
        return self._list(Flavor, base_path=f"/hosts/{calls.segment(host)}/flavors", **query)

    def children(self, host: str | Host, **query: Any) -> Iterator[Child]:
        return self._list(Child, host_id=calls.segment(host), **query)

    def servers(self, **query: Any) -> Iterator[Server]:
        """The project's servers on delegated hosts, and all on its own, with what they use."""
        return self._list(Server, **query)

    def pools(self, **query: Any) -> Iterator[Pool]:
        return self._list(Pool, **query)

    def get_pool(self, pool: str | Pool) -> Pool:
        return self._get(Pool, pool)

    @overload
    def find_pool(self, name_or_id: str, ignore_missing: Literal[False] = False) -> Pool: ...

    @overload
    def find_pool(self, name_or_id: str, ignore_missing: bool) -> Pool | None: ...

    def find_pool(self, name_or_id: str, ignore_missing: bool = False) -> Pool | None:
        return self._by_name_or_id(Pool, name_or_id, ignore_missing)

    def create_pool(self, **attributes: Any) -> Pool:
        return self._create(Pool, **attributes)

    def update_pool(self, pool: str | Pool, **attributes: Any) -> Pool:
        return self._change(Pool, {"id": calls.segment(pool)}, attributes)

    def delete_pool(self, pool: str | Pool, ignore_missing: bool = False) -> None:
        self._delete(Pool, pool, ignore_missing=ignore_missing)

    def wait_for_status(
        self,
        res: W,
        status: str,
        failures: list[str] | None = None,
        interval: float | None = 2,
        wait: int | None = None,
        attribute: str = "status",
        callback: Callable[[int], None] | None = None,
    ) -> W:
        """Wait for a resource to have a status. Raises ResourceFailure, by default at ERROR."""
        return resource.wait_for_status(
            self, res, status, failures, interval, wait, attribute, callback
        )

    def wait_for_delete(
        self,
        res: W,
        interval: float = 2,
        wait: int = 120,
        callback: Callable[[int], None] | None = None,
    ) -> W:
        return resource.wait_for_delete(self, res, interval, wait, callback)

    def get_quota(self, project_id: Any) -> Quota:
        return self._get(Quota, calls.segment(project_id))

    def update_quota(self, project_id: Any, **limits: Any) -> Quota:
        """Change a project's limits. None goes back to the cloud's default."""
        return self._change(Quota, {"id": calls.segment(project_id)}, limits)

    def open_exec(self, server: Any) -> socket.socket:
        """A stream for one command in a container, which speaks `protocol.exec_frames`."""
        return self._stream(server, "exec", "1.1")

    def server_logs(
        self,
        server: Any,
        follow: bool = False,
        timestamps: bool = False,
        tail: int | None = None,
        since: datetime.datetime | None = None,
    ) -> Iterator[bytes]:
        """What a server has printed, in chunks that may end within a line or a character."""
        wanted = {"follow": follow, "timestamps": timestamps, "tail": tail}
        stream = functools.partial(self._stream, server, "logs")
        return streams.read_log(stream, since=since.timestamp() if since else 0, **wanted)

    def server_log_tail(
        self, server: Any, lines: int = 100, timestamps: bool = False, wait: float = 20
    ) -> str:
        """The last lines of a server's log as text: at most 1 MiB, and within `wait` seconds."""
        stream = functools.partial(self._stream, server, "logs")
        return log_tail.read(stream, lines, timestamps, wait)

    def copy_to_server(
        self,
        server: Any,
        source: str,
        target: str,
        follow_link: bool = False,
        keep_owners: bool = False,
    ) -> list[str]:
        """Copy a local file or folder as `docker cp` does. Return the special files left out."""
        stream = functools.partial(self._stream, server, "files")
        return streams.upload(stream, source, target, follow_link, keep_owners)

    def copy_from_server(
        self,
        server: Any,
        source: str,
        target: str,
        follow_link: bool = False,
        keep_owners: bool = False,
    ) -> list[str]:
        """Copy a container's file or folder here, as `copy_to_server` copies there."""
        stream = functools.partial(self._stream, server, "files")
        return streams.download(stream, source, target, follow_link, keep_owners)

    def _stream(self, server: Any, use: str, microversion: str = "1.7") -> socket.socket:
        return streams.dial(
            self._call("POST", f"/servers/{calls.segment(server)}/{use}", microversion).json()
        )

    def _change(self, kind: type[C], key: dict[str, str], attributes: dict[str, Any]) -> C:
        """Starts from a blank resource, as the SDK sends only what differs from the one it has."""
        return cast(C, self._update(kind, kind.existing(**key), **attributes))

    def _act(self, host: str | Host, action: str, needs: str | None = None) -> Host:
        version = needs or utils.maximum_supported_microversion(self, NEWEST)
        answer = self._call(
            "POST", f"/hosts/{calls.segment(host)}/{action}", version or "1.0"
        ).json()
        return cast(Host, Host.existing(connection=self._get_connection(), **answer))

    def _by_name_or_id(
        self, kind: type[R], name_or_id: str, ignore_missing: bool, **query: Any
    ) -> R | None:
        """Find a resource. Unlike the SDK's own search, this never puts a name into a path."""
        if calls.UUID.fullmatch(name_or_id):
            with contextlib.suppress(exceptions.NotFoundException):
                return self._get(kind, name_or_id)
        named = list(self._list(kind, name=name_or_id, **query))
        found = [each for each in named if each.project_id == self.get_project_id()] or named
        noun = kind.__name__.lower()
        if len(found) > 1:
            raise exceptions.DuplicateResource(
                f"Several {noun}s are named {name_or_id}. Give the ID of one: "
                + ", ".join(f"{each.id} of project {each.project_id}" for each in found)
            )
        if found or ignore_missing:
            return next(iter(found), None)
        raise exceptions.NotFoundException(
            f"The project has no {noun} named {name_or_id}. See 'openstack nested {noun} list'."
        )


def _confirmation(servers: Iterable[Any]) -> str:
    return f"servers_digest={server_lists.digest(map(calls.segment, servers))}"


def register(conn: connection.Connection) -> None:
    conn.add_service(service_description.ServiceDescription(SERVICE_TYPE, {"1": Proxy}))
