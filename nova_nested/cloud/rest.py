"""Calls to other services, with the service user's credentials and typed answers."""

from typing import IO, Any, TypeVar

import msgspec
from keystoneauth1 import adapter, exceptions, loading
from keystoneauth1.identity import v3
from oslo_config import cfg

from nova_nested.common.conf import SERVICE_AUTH
from nova_nested.common.exceptions import ConfigError

T = TypeVar("T")

CloudError = exceptions.ClientException
NotFound = exceptions.NotFound
Conflict = exceptions.Conflict
BadRequest = exceptions.BadRequest
Forbidden = exceptions.Forbidden
NoEndpoint = exceptions.EndpointNotFound
Unauthorized = exceptions.Unauthorized
Unavailable = exceptions.ServiceUnavailable
Refused = exceptions.HTTPClientError
ChangedMeanwhile = exceptions.PreconditionFailed


class Unreliable(CloudError):
    """A service answered, but its answer is no ground to act on."""


_DEFAULT_TIMEOUT = 60
_NOVA_VERSION = "2.88"


class Service:
    """One service's endpoint."""

    def __init__(self, client: adapter.Adapter) -> None:
        self._client = client

    def get(self, path: str, kind: type[T], microversion: str | None = None, **query: object) -> T:
        options: dict[str, Any] = {"microversion": microversion} if microversion else {}
        answer = self._client.get(path, params=query, **options)
        return msgspec.json.decode(answer.content, type=kind)

    def header(self, path: str, name: str) -> str | None:
        found: str | None = self._client.get(path).headers.get(name)
        return found

    def download(self, path: str, file: IO[bytes]) -> None:
        with self._client.get(path, stream=True, log=False) as response:
            for chunk in response.iter_content(1024 * 1024):
                file.write(chunk)

    def send(self, method: str, path: str, body: Any = None, **options: Any) -> Any:
        """Return the answer's JSON, if it has any."""
        content = self._client.request(path, method, json=body, **options).content
        return msgspec.json.decode(content) if content.startswith(b"{") else None


class Cloud:
    """The endpoints of all the services that we call."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        auth = loading.load_auth_from_conf_options(conf, SERVICE_AUTH)
        if auth is None:
            raise ConfigError(f"Set auth_type and the credentials in [{SERVICE_AUTH}].")
        options = conf[SERVICE_AUTH]
        session = loading.load_session_from_conf_options(
            conf, SERVICE_AUTH, auth=auth, timeout=options.timeout or _DEFAULT_TIMEOUT
        )

        self._conf, self._session = conf, session
        self.nova = self._service(session, "compute", _NOVA_VERSION)
        # From 1.38 on, it does not take back an allocation of Nova's as it shows it.
        self.placement = self._service(session, "placement", "1.37")
        self.ironic = self._service(session, "baremetal", "1.46")
        self.neutron = self._service(session, "network")
        self.glance = self._service(session, "image")
        self.cinder = self._service(session, "block-storage", "3.44")
        self.nested_compute = self._service(session, "nested-compute")
        self.keystone = self._service(session, "identity", version="3")

    def nova_by_trust(self, trust_id: str) -> Service:
        """Acts as the user who gave the trust."""
        url = self._session.get_endpoint(
            service_type="identity", version="3", interface=self._conf[SERVICE_AUTH].interface
        )
        auth = v3.Token(str(url), self.token, trust_id=trust_id)
        session = loading.load_session_from_conf_options(
            self._conf, SERVICE_AUTH, auth=auth, timeout=self._session.timeout
        )
        return self._service(session, "compute", _NOVA_VERSION)

    def _service(
        self, session: Any, service_type: str, microversion: str | None = None, **more: Any
    ) -> Service:
        options = self._conf[SERVICE_AUTH]
        return Service(
            adapter.Adapter(
                session,
                service_type=service_type,
                interface=options.interface,
                region_name=options.region_name,
                default_microversion=microversion,
                **more,
            )
        )

    @property
    def token(self) -> str:
        return str(self._session.get_token())

    @property
    def roles(self) -> frozenset[str]:
        auth: Any = self._session.auth
        return frozenset(auth.get_access(self._session).role_names)

    @property
    def user_id(self) -> str:
        return str(self._session.get_user_id())

    @property
    def project_id(self) -> str:
        """The service project's."""
        return str(self._session.get_project_id())


def explanation(error: Any) -> str:
    """A service's own words. Each wraps them in a key of its own."""
    try:
        (wrapped,) = error.response.json().values()
        return str(wrapped["message"])
    except (AttributeError, KeyError, TypeError, ValueError):
        return str(error)
