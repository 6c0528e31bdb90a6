"""Calls to other services, with the service user's credentials and typed answers."""

from typing import Any, TypeVar

import msgspec
from keystoneauth1 import adapter, exceptions, loading
from oslo_config import cfg

from nova_nested.conf import SERVICE_AUTH, ConfigError

T = TypeVar("T")

CloudError = exceptions.ClientException
NotFound = exceptions.NotFound
Conflict = exceptions.Conflict
BadRequest = exceptions.BadRequest
ChangedMeanwhile = exceptions.PreconditionFailed

_DEFAULT_TIMEOUT = 60


class Service:
    def __init__(self, client: adapter.Adapter) -> None:
        self._client = client

    def get(self, path: str, kind: type[T], **query: object) -> T:
        return msgspec.json.decode(self._client.get(path, params=query).content, type=kind)

    def send(self, method: str, path: str, body: Any = None, **options: Any) -> Any:
        """Return the answer's JSON, if it has any."""
        content = self._client.request(path, method, json=body, **options).content
        return msgspec.json.decode(content) if content.startswith(b"{") else None


class Cloud:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        auth = loading.load_auth_from_conf_options(conf, SERVICE_AUTH)
        if auth is None:
            raise ConfigError(f"Set auth_type and the credentials in [{SERVICE_AUTH}].")
        options = conf[SERVICE_AUTH]
        session = loading.load_session_from_conf_options(
            conf, SERVICE_AUTH, auth=auth, timeout=options.timeout or _DEFAULT_TIMEOUT
        )

        def service(service_type: str, microversion: str | None = None) -> Service:
            return Service(
                adapter.Adapter(
                    session,
                    service_type=service_type,
                    interface=options.interface,
                    region_name=options.region_name,
                    default_microversion=microversion,
                )
            )

        self.nova = service("compute", "2.88")
        self.placement = service("placement", "1.39")
        self.ironic = service("baremetal", "1.46")
        self.neutron = service("network")
        self._session = session

    @property
    def project_id(self) -> str:
        """The service project's."""
        return str(self._session.get_project_id())
