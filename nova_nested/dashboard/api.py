"""Calling the API as the user, and putting its failures into words."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import openstack
from django.conf import settings
from django.utils.translation import gettext as _
from horizon import exceptions, messages
from horizon.utils import functions, memoized
from keystoneauth1 import exceptions as transport_errors
from keystoneauth1 import session, token_endpoint
from openstack import exceptions as sdk_errors

from nova_nested.client import proxy
from nova_nested.dashboard import endpoint

T = TypeVar("T")

ERRORS = (sdk_errors.SDKException, transport_errors.ClientException)
PERMISSIONS = (f"openstack.services.{proxy.SERVICE_TYPE}",)

_TIMEOUT = 60
# What the API says of its versions, which is the same for all users.
_DISCOVERED: dict[str, Any] = {}


def rules(*names: str) -> tuple[tuple[str, str], ...]:
    return tuple((proxy.SERVICE_TYPE, f"nested:{each}") for each in names)


@memoized.memoized
def client(request: Any) -> proxy.Proxy:
    url = endpoint.url(request)
    opened = session.Session(
        auth=token_endpoint.Token(f"{url}/v1", request.user.token.id),
        verify=not settings.OPENSTACK_SSL_NO_VERIFY and (settings.OPENSTACK_SSL_CACERT or True),
        timeout=_TIMEOUT,
        discovery_cache=_DISCOVERED,
    )
    connection: Any = openstack.connection.Connection(session=opened)
    proxy.register(connection)
    found: proxy.Proxy = connection.nested_compute
    return found


def words(error: Exception) -> str:
    """The API's own, which say what to do."""
    if getattr(error, "status_code", None) == 401:
        raise exceptions.NotAuthenticated from error
    if details := getattr(error, "details", None):
        return str(details)
    return str(_("The nested compute service does not answer. Try again, or tell the operator."))


@contextlib.contextmanager
def leaving_for(request: Any, url: str) -> Iterator[None]:
    """For a page that cannot be shown without the answer."""
    try:
        yield
    except ERRORS as error:
        messages.error(request, words(error))
        raise exceptions.Http302(url) from None


def page(request: Any, listing: Callable[..., Iterator[T]], **query: Any) -> tuple[list[T], bool]:
    """As many as the user has chosen to see at once, and whether there are more."""
    size = functions.get_page_size(request)
    wanted = {name: value for name, value in query.items() if value}
    found = list(itertools.islice(listing(limit=size + 1, **wanted), size + 1))
    return found[:size], len(found) > size


@memoized.memoized
def zones_by_id(request: Any, all_projects: bool = False) -> dict[str, Any]:
    return {each.id: each for each in client(request).zones(all_projects=all_projects)}
