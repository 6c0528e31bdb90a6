"""`conn.nested_compute`, once `register` has been called or named as a cloud's vendor_hook."""

import base64
import contextlib
import re
import socket
import ssl
import urllib.parse
import urllib.request
from collections.abc import Iterator
from typing import Any, TypeVar, cast

from openstack import connection, exceptions, proxy, service_description

from nova_nested.client.resources import Child, Host, Member, Pool, Quota, Zone
from nova_nested.common import pump
from nova_nested.protocol import dialing

SERVICE_TYPE = "nested-compute"

R = TypeVar("R", Zone, Host, Pool)
C = TypeVar("C", Zone, Host, Pool, Member, Quota)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Proxy(proxy.Proxy):
    """The calls of the nested compute API."""

    def zones(self, **query: Any) -> Iterator[Zone]:
        return self._list(Zone, **query)

    def get_zone(self, zone: str | Zone) -> Zone:
        return self._get(Zone, zone)

    def find_zone(self, name_or_id: str) -> Zone:
        """The project's own goes before any that others share with it."""
        return self._by_name_or_id(Zone, name_or_id, member_status="all")

    def create_zone(self, **attributes: Any) -> Zone:
        return self._create(Zone, **attributes)

    def update_zone(self, zone: Zone, **attributes: Any) -> Zone:
        return self._change(Zone, {"id": zone.id}, attributes)

    def delete_zone(self, zone: str | Zone) -> None:
        self._delete(Zone, zone, ignore_missing=False)

    def members(self, zone: Zone) -> Iterator[Member]:
        return self._list(Member, zone_id=zone.id)

    def invite_member(self, zone: Zone, project_id: str, **share: Any) -> Member:
        return self._create(Member, zone_id=zone.id, project_id=project_id, **share)

    def update_member(self, zone: Zone, project_id: str, **attributes: Any) -> Member:
        return self._change(Member, {"id": project_id, "zone_id": zone.id}, attributes)

    def remove_member(self, zone: Zone, project_id: str) -> None:
        self._delete(Member, project_id, zone_id=zone.id, ignore_missing=False)

    def hosts(self, **query: Any) -> Iterator[Host]:
        return self._list(Host, **query)

    def get_host(self, host: str | Host) -> Host:
        return self._get(Host, host)

    def find_host(self, name_or_id: str) -> Host:
        return self._by_name_or_id(Host, name_or_id)

    def delegate_host(self, **attributes: Any) -> Host:
        """The result is the only place where its `join_token` ever shows."""
        return self._create(Host, **attributes)

    def update_host(self, host: Host, **attributes: Any) -> Host:
        return self._change(Host, {"id": host.id}, attributes)

    def issue_token(self, host: Host) -> Host:
        return self._act(host, "token")

    def drain_plan(self, host: Host) -> list[dict[str, Any]]:
        """Each of its servers, with why a drain would have to stop it, if it would."""
        return list(self._call("GET", f"/hosts/{host.id}/drain", "1.3").json()["servers"])

    def drain_host(self, host: Host) -> Host:
        return self._act(host, "drain")

    def evacuate_host(self, host: Host) -> Host:
        return self._act(host, "evacuate")

    def reclaim_host(self, host: str | Host, force: bool = False) -> None:
        """`force` deletes the servers of a host that is not connected."""
        host_id = urllib.parse.quote(host if isinstance(host, str) else host.id, safe="")
        self._call("DELETE", f"/hosts/{host_id}?force={str(force).lower()}")

    def children(self, host: Host) -> Iterator[Child]:
        return self._list(Child, host_id=host.id)

    def pools(self, **query: Any) -> Iterator[Pool]:
        return self._list(Pool, **query)

    def get_pool(self, pool: str | Pool) -> Pool:
        return self._get(Pool, pool)

    def find_pool(self, name_or_id: str) -> Pool:
        return self._by_name_or_id(Pool, name_or_id)

    def create_pool(self, **attributes: Any) -> Pool:
        return self._create(Pool, **attributes)

    def update_pool(self, pool: Pool, **attributes: Any) -> Pool:
        return self._change(Pool, {"id": pool.id}, attributes)

    def delete_pool(self, pool: str | Pool) -> None:
        self._delete(Pool, pool, ignore_missing=False)

    def get_quota(self, project_id: str) -> Quota:
        return self._get(Quota, project_id)

    def update_quota(self, project_id: str, **limits: Any) -> Quota:
        """None goes back to the cloud's default."""
        return self._change(Quota, {"id": project_id}, limits)

    def open_exec(self, server: Any) -> socket.socket:
        """A stream for one command in a container, which speaks `protocol.exec_frames`."""
        server_id = urllib.parse.quote(getattr(server, "id", server), safe="")
        ticket = self._call("POST", f"/servers/{server_id}/exec", microversion="1.1").json()
        url, tls = ticket["gateway_url"], ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(cadata=ticket["authorities"])
        is_direct = urllib.request.proxy_bypass(urllib.parse.urlsplit(url).netloc)
        through = None if is_direct else urllib.request.getproxies().get("https")
        try:
            secret = base64.b64decode(ticket["secret"])
            return pump.in_the_clear(dialing.dial(url, tls, ticket["home"], secret, through))
        except ConnectionError as error:
            raise exceptions.SDKException(
                f"Cannot reach the gateway at {url} ({error}). Check your firewall and https_proxy."
            ) from None

    def _change(self, kind: type[C], key: dict[str, str], attributes: dict[str, Any]) -> C:
        """Starts from a blank resource, as the SDK sends only what differs from the one it has."""
        return cast(C, self._update(kind, kind.existing(**key), **attributes))

    def _act(self, host: Host, action: str) -> Host:
        answer = self._call("POST", f"/hosts/{host.id}/{action}").json()
        return cast(Host, Host.existing(connection=self._get_connection(), **answer))

    def _call(self, method: str, path: str, microversion: str = "1.0") -> Any:
        response = self.request(path, method, microversion=microversion)
        exceptions.raise_from_response(response)
        return response

    def _by_name_or_id(self, kind: type[R], name_or_id: str, **query: Any) -> R:
        """Unlike the SDK's own search, this never puts a name into a path."""
        if _UUID.fullmatch(name_or_id):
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
        if found:
            return found[0]
        raise exceptions.NotFoundException(
            f"The project has no {noun} named {name_or_id}. See 'openstack nested {noun} list'."
        )


def register(conn: connection.Connection) -> None:
    conn.add_service(service_description.ServiceDescription(SERVICE_TYPE, {"1": Proxy}))
