"""`conn.nested_compute`, once `register` has been called or named as a cloud's vendor_hook."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any, TypeVar

from openstack import connection, exceptions, proxy, service_description

from nova_nested.client.resources import Child, Host, Quota, Zone

SERVICE_TYPE = "nested-compute"

R = TypeVar("R", Zone, Host)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Proxy(proxy.Proxy):
    def zones(self, **query: Any) -> Iterator[Zone]:
        return self._list(Zone, **query)

    def get_zone(self, zone: str | Zone) -> Zone:
        return self._get(Zone, zone)

    def find_zone(self, name_or_id: str) -> Zone:
        return self._by_name_or_id(Zone, name_or_id)

    def create_zone(self, **attributes: Any) -> Zone:
        return self._create(Zone, **attributes)

    def update_zone(self, zone: Zone, **attributes: Any) -> Zone:
        return self._update(Zone, zone, **attributes)

    def delete_zone(self, zone: str | Zone) -> None:
        self._delete(Zone, zone, ignore_missing=False)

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
        return self._update(Host, host, **attributes)

    def issue_token(self, host: Host) -> Host:
        response = self.post(f"/hosts/{host.id}/token", microversion=Host._max_microversion)
        exceptions.raise_from_response(response)
        return Host.existing(connection=self._get_connection(), **response.json())

    def reclaim_host(self, host: str | Host) -> None:
        self._delete(Host, host, ignore_missing=False)

    def children(self, host: Host) -> Iterator[Child]:
        return self._list(Child, host_id=host.id)

    def get_quota(self, project_id: str) -> Quota:
        return self._get(Quota, project_id)

    def update_quota(self, project_id: str, **limits: Any) -> Quota:
        """None goes back to the cloud's default."""
        return self._update(Quota, Quota.existing(id=project_id), **limits)

    def _by_name_or_id(self, kind: type[R], name_or_id: str) -> R:
        """Unlike the SDK's own search, this never puts a name into a path."""
        if _UUID.fullmatch(name_or_id):
            with contextlib.suppress(exceptions.NotFoundException):
                return self._get(kind, name_or_id)
        for found in self._list(kind, name=name_or_id):
            return found
        noun = kind.__name__.lower()
        raise exceptions.NotFoundException(
            f"The project has no {noun} named {name_or_id}. See 'openstack nested {noun} list'."
        )


def register(conn: connection.Connection) -> None:
    conn.add_service(service_description.ServiceDescription(SERVICE_TYPE, {"1": Proxy}))
