"""Calls to other services, with the service user's credentials and typed answers."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator
from typing import Any, TypeVar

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

    service = "Nova"


_DEFAULT_TIMEOUT = 60
# Where a user waits. The dashboard gives up after 30 seconds.
_USERS_TIMEOUT = 20
_NOVA_VERSION, _CINDER_VERSION = "2.88", "3.44"
_NAMES = {
    "baremetal": "Ironic",
    "block-storage": "Cinder",
    "compute": "Nova",
    "identity": "Keystone",
    "image": "Glance",
    "network": "Neutron",
    "placement": "Placement",
}
_UNNAMED = "Another service"


class Service:
    """One service's endpoint."""

    def __init__(self, client: adapter.Adapter) -> None:
        self._client = client

    def get(self, path: str, kind: type[T], microversion: str | None = None, **query: object) -> T:
        options: dict[str, Any] = {"microversion": microversion} if microversion else {}
        with self._calling():
            answer = self._request("GET", path, params=query, **options)
            return msgspec.json.decode(answer.content, type=kind)

    def header(self, path: str, name: str) -> str | None:
        with self._calling():
            found: str | None = self._request("GET", path).headers.get(name)
        return found

    def send(self, method: str, path: str, body: Any = None, **options: Any) -> Any:
        """Return the answer's JSON, if it has any."""
        with self._calling():
            content = self._request(method, path, json=body, **options).content
        return msgspec.json.decode(content) if content.startswith(b"{") else None

    def _request(self, method: str, path: str, **options: Any) -> Any:
        return self._client.request(path, method, **options)

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        """Note on an error which service it came from."""
        with _blaming(_NAMES["identity"]):
            self._client.get_token()
        with _blaming(_NAMES.get(self._client.service_type or "", _UNNAMED)):
            try:
                yield
            except msgspec.DecodeError as error:
                raise CloudError(f"The answer cannot be read: {error}") from error


class _Impatient(Service):
    """A service that a user waits for. While it hangs it holds one thread, and others fail fast."""

    def __init__(self, client: adapter.Adapter, timeout: float) -> None:
        super().__init__(client)
        self._timeout, self._trying = timeout, threading.Lock()
        # The service that last failed to answer, which may be Keystone.
        self._silent: str | None = None

    def _request(self, method: str, path: str, **options: Any) -> Any:
        return super()._request(method, path, **{"timeout": self._timeout, **options})

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        silent = self._silent
        if silent and not self._trying.acquire(timeout=self._timeout / 20):
            with _blaming(silent):
                raise exceptions.ConnectTimeout("An earlier request is still unanswered.")
        found = None
        try:
            with super()._calling():
                yield
        except exceptions.ConnectTimeout as error:
            found = _source(error)
            raise
        finally:
            self._silent = found
            if silent:
                self._trying.release()


@dataclasses.dataclass(frozen=True)
class Trustor:
    """The services in which we act as the user who gave a trust."""

    nova: Service
    glance: Service
    cinder: Service
    neutron: Service


class Cloud:
    """The endpoints of all the services that we call."""

    def __init__(self, conf: cfg.ConfigOpts, user_waits: bool = False) -> None:
        auth = loading.load_auth_from_conf_options(conf, SERVICE_AUTH)
        if auth is None:
            raise ConfigError(f"Set auth_type and the credentials in [{SERVICE_AUTH}].")
        timeout = conf[SERVICE_AUTH].timeout or (_USERS_TIMEOUT if user_waits else _DEFAULT_TIMEOUT)
        session = loading.load_session_from_conf_options(
            conf, SERVICE_AUTH, auth=auth, timeout=timeout
        )

        self._conf, self._session, self._user_waits = conf, session, user_waits
        self.nova = self._service(session, "compute", _NOVA_VERSION)
        # From 1.38 on, it does not take back an allocation of Nova's as it shows it.
        self.placement = self._service(session, "placement", "1.37")
        self.ironic = self._service(session, "baremetal", "1.46")
        self.neutron = self._service(session, "network")
        self.glance = self._service(session, "image")
        self.cinder = self._service(session, "block-storage", _CINDER_VERSION)
        # Tenants need its public endpoint, and a catalog may have no other.
        self.nested_compute = self._service(session, "nested-compute", or_public=True)
        self.keystone = self._service(session, "identity", version="3")

    def nova_by_trust(self, trust_id: str) -> Service:
        return self.by_trust(trust_id).nova

    def by_trust(self, trust_id: str) -> Trustor:
        """Acts as the user who gave the trust, until the service user's present token expires."""
        url = self._session.get_endpoint(
            service_type="identity", version="3", interface=self._conf[SERVICE_AUTH].interface
        )
        auth = v3.Token(str(url), self.token, trust_id=trust_id)
        session = loading.load_session_from_conf_options(
            self._conf, SERVICE_AUTH, auth=auth, timeout=self._session.timeout
        )
        return Trustor(
            self._service(session, "compute", _NOVA_VERSION),
            self._service(session, "image"),
            self._service(session, "block-storage", _CINDER_VERSION),
            self._service(session, "network"),
        )

    def _service(
        self,
        session: Any,
        service_type: str,
        microversion: str | None = None,
        or_public: bool = False,
        **more: Any,
    ) -> Service:
        options = self._conf[SERVICE_AUTH]
        client = adapter.Adapter(
            session,
            service_type=service_type,
            interface=[*options.interface, *["public"] * or_public],
            region_name=options.region_name,
            default_microversion=microversion,
            **more,
        )
        if not self._user_waits:
            return Service(client)
        # A page may ask for Placement's figures several times, and goes on without them.
        return _Impatient(client, session.timeout / (4 if service_type == "placement" else 1))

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


def summary(error: Exception) -> str:
    """Which service failed and how, without its address or its words, which are not a user's."""
    if isinstance(error, exceptions.ConnectTimeout):
        how = "did not answer in time"
    elif isinstance(error, exceptions.ConnectionError | exceptions.DiscoveryFailure | NoEndpoint):
        how = "cannot be reached"
    elif isinstance(error, Refused):
        how = f"refused nova-nested's request (HTTP {error.http_status})"
    elif isinstance(error, exceptions.HttpError):
        how = f"answered with an error (HTTP {error.http_status})"
    else:
        how = "gave an answer that is incomplete"
    return f"{_source(error)} {how}."


def refusal(error: Exception) -> str:
    """Which service refused a request that was made as a user, in its words to that user."""
    return f"{_source(error)} refused: {' '.join(explanation(error).split())[:500].rstrip('.')}."


def _source(error: Exception) -> str:
    return getattr(error, "service", _UNNAMED)


@contextlib.contextmanager
def _blaming(service: str) -> Iterator[None]:
    try:
        yield
    except CloudError as error:
        vars(error).setdefault("service", service)
        raise


def explanation(error: Any) -> str:
    """A service's own words. Each wraps them in a key of its own."""
    try:
        (wrapped,) = error.response.json().values()
        return str(wrapped["message"])
    except (AttributeError, KeyError, TypeError, ValueError):
        return str(error)
