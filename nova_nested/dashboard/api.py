"""Calling our API and the other services as the user, and putting their failures into words."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast
from urllib import parse

import openstack
from django.conf import settings
from django.core.cache import cache
from django.utils.translation import gettext as _
from horizon import exceptions
from horizon.utils import memoized
from keystoneauth1 import exceptions as transport_errors
from keystoneauth1 import session, token_endpoint
from openstack import exceptions as sdk_errors
from openstack_dashboard import policy

from nova_nested.client import proxy
from nova_nested.common import executor
from nova_nested.dashboard import endpoint

LOG = logging.getLogger(__name__)

T = TypeVar("T")


class Unavailable(Exception):
    """What a page needs cannot be had. `details` says why, as in the API's own refusals."""

    def __init__(self, details: str) -> None:
        super().__init__(details)
        self.details = details


ERRORS = (sdk_errors.SDKException, transport_errors.ClientException, Unavailable)
PERMISSIONS = (f"openstack.services.{proxy.SERVICE_TYPE}",)

# Below the minute after which web servers give up on Horizon.
_TIMEOUT = 30
# What the API says of its versions, which is the same for all users.
_DISCOVERED: dict[str, Any] = {}
# A page is asked for every few seconds, and is of use without the names of images and the like.
_NAME_CACHE_SECONDS = 300
_NAME_TIMEOUT = 5


class _Session(session.Session):
    """Fails at once after a call that got no answer, so that a page waits only once."""

    _failure: Exception | None = None

    def request(self, *args: Any, **kwargs: Any) -> Any:
        if self._failure:
            raise self._failure
        try:
            return super().request(*args, **kwargs)
        except transport_errors.ConnectionError as error:
            self._failure = error
            raise


def rules(*names: str) -> tuple[tuple[str, str], ...]:
    return tuple((proxy.SERVICE_TYPE, f"nested:{each}") for each in names)


def may(request: Any, rule: str, project_id: str) -> bool:
    """Whether policy lets the user do this with what that project owns."""
    return bool(policy.check(rules(rule), request, {"project_id": project_id}))


def client(request: Any) -> proxy.Proxy:
    found: proxy.Proxy = _connection(request).nested_compute
    return found


@memoized.memoized
def _connection(request: Any) -> Any:
    opened = _Session(
        auth=token_endpoint.Token(f"{endpoint.url(request)}/v1", request.user.token.id),
        verify=not settings.OPENSTACK_SSL_NO_VERIFY and (settings.OPENSTACK_SSL_CACERT or True),
        timeout=_TIMEOUT,
        discovery_cache=_DISCOVERED,
    )
    connection = openstack.connection.Connection(session=opened)
    proxy.register(connection)
    return connection


def ask(service: str, call: Callable[[], T], seconds: int = _TIMEOUT) -> T:
    """Make a call with Horizon's client of another service, which has no timeout of its own."""
    try:
        return cast(T, executor.Executor(1).submit(call).result(seconds))
    except exceptions.NOT_FOUND:
        raise Unavailable(
            _("%s does not have this item any more. Reload the page.") % service
        ) from None
    # The clients have no base class of errors in common.
    except Exception as error:
        LOG.warning("A call to %s failed: %r", service, error)
        told = _("%s did not answer, or refused. Try again, or tell the operator.")
        raise Unavailable(told % service) from None


def name_of(request: Any, service: str, get: Callable[[Any, str], Any], item_id: str) -> str:
    """The name of another service's resource, or else its ID and why the name cannot be had."""

    def fetch() -> str:
        return str(ask(service, lambda: get(request, item_id), _NAME_TIMEOUT).name or item_id)

    key = f"nested:{request.user.project_id}:{service}:{parse.quote(item_id)}"
    try:
        return str(cache.get_or_set(key, fetch, _NAME_CACHE_SECONDS))
    except Unavailable as error:
        return f"{item_id} ({error.details})"


def words(error: Exception) -> str:
    """The API's own, which say what to do."""
    if getattr(error, "status_code", None) == 401:
        raise exceptions.NotAuthenticated from error
    if details := getattr(error, "details", None):
        return str(details)
    return str(_("The nested compute service does not answer. Try again, or tell the operator."))


def zone_name(request: Any, item: Any) -> str:
    """The name of a host's or a pool's zone, or its ID if the name cannot be had."""
    names = _zone_names(request, item.project_id != request.user.project_id)
    return str(names.get(item.zone_id, item.zone_id))


@memoized.memoized
def _zone_names(request: Any, all_projects: bool) -> dict[str, str]:
    try:
        return {each.id: each.name for each in client(request).zones(all_projects=all_projects)}
    except ERRORS:
        return {}
