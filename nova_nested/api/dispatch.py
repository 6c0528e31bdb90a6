"""The WSGI application that takes a request to its handler."""

from collections.abc import Sequence
from typing import Any

import microversion_parse
import msgspec
import routes as routing
import webob
import webob.dec
from oslo_context import context
from oslo_db import exception as db_errors
from oslo_log import log

from nova_nested.api import errors, inputs, repeats, routes
from nova_nested.api.call import Backends, Call
from nova_nested.api.schemas.metrics import Exposition
from nova_nested.api.schemas.version import MICROVERSIONS
from nova_nested.cloud import rest
from nova_nested.common.exceptions import MarkerNotFound
from nova_nested.db import engine

LOG = log.getLogger(__name__)

_VERSION_HEADER = "OpenStack-API-Version"


class Dispatcher:
    """Matches a route, decodes its input, and turns errors into answers."""

    def __init__(self, backends: Backends, served: Sequence[routes.Route]) -> None:
        self._backends = backends
        self._methods: dict[str, dict[str, routes.Route]] = {}
        self._mapper = routing.Mapper()
        for route in served:
            if route.path not in self._methods:
                self._mapper.connect(route.path, template=route.path)
            self._methods.setdefault(route.path, {})[route.method] = route

    @webob.dec.wsgify
    def __call__(self, request: webob.Request) -> webob.Response:
        headers = {"Vary": _VERSION_HEADER, "Cache-Control": "no-store"}
        try:
            version = _microversion(request)
            headers[_VERSION_HEADER] = f"{errors.SERVICE_TYPE} {version}"
            response = self._dispatch(request, version, headers)
        except Exception as error:
            response = error_response(request, _as_api_error(error))
        response.headers.update(headers)
        return response

    def _dispatch(
        self, request: webob.Request, version: Any, headers: dict[str, str]
    ) -> webob.Response:
        arguments = self._mapper.match(path_of(request))
        if not arguments:
            raise errors.ApiError(404, "no_route", f"No such route. See {routes.OPENAPI_PATH}.")
        methods = self._methods[arguments.pop("template")]
        if request.method not in methods:
            headers["Allow"] = ", ".join(methods)
            raise errors.ApiError(405, "no_method", f"Use one of {headers['Allow']} here.")
        route = methods[request.method]
        if version < microversion_parse.parse_version_string(route.since):
            raise errors.ApiError(404, "no_route", f"Ask for microversion {route.since} or later.")
        for name, value in arguments.items():
            inputs.check_segment(name, value, route.types[name])
        ids = dict(arguments)
        caller = context.RequestContext.from_environ(request.environ)
        call = Call(**vars(self._backends), request=request, caller=caller, microversion=version)
        if kind := route.types.get("query"):
            is_read = version >= kind.SINCE
            arguments["query"] = inputs.read_query(request, kind) if is_read else kind()
        if "body" in route.types:
            is_patch = route.method == "PATCH"
            trim = repeats.trimmer(call, route, methods["GET"], ids) if is_patch else None
            arguments["body"] = inputs.read_body(request, route.types["body"], trim)

        # No handler has more than one transaction that writes, besides that of `Call.note`.
        answer = engine.retry_on_deadlock(route.handler)(call, **arguments)
        if route.changes_records:
            self._backends.wake_controller()
        return json_response(route.status, answer)


def path_of(request: webob.Request) -> str:
    """Undecoded, since every route is ASCII and a client's bytes need not be UTF-8."""
    return str(request.environ.get("PATH_INFO", "")).rstrip("/") or "/"


def json_response(status: int, answer: object) -> webob.Response:
    if answer is None:
        return webob.Response(status=status, headerlist=[("Content-Length", "0")])
    if isinstance(answer, Exposition):
        return webob.Response(bytes(answer), status, [("Content-Type", answer.CONTENT_TYPE)])
    return webob.Response(msgspec.json.encode(answer), status, content_type="application/json")


def error_response(request: webob.Request, error: errors.ApiError) -> webob.Response:
    response = json_response(error.status, error.view(request.environ))
    response.retry_after = error.retry_after
    return response


def _microversion(request: webob.Request) -> Any:
    advice = f"Ask for a version from {MICROVERSIONS[0]} to {MICROVERSIONS[-1]}."
    if path_of(request) == routes.METRICS_PATH:
        # Prometheus 2 can send no header of its own.
        request.headers.setdefault(_VERSION_HEADER, f"{errors.SERVICE_TYPE} 1.5")
    try:
        return microversion_parse.extract_version(
            request.headers, errors.SERVICE_TYPE, MICROVERSIONS
        )
    except ValueError:
        raise errors.ApiError(406, "microversion", f"No such microversion. {advice}") from None
    except TypeError:
        raise errors.ApiError(400, "microversion", f"Malformed microversion. {advice}") from None


def _as_api_error(error: Exception) -> errors.ApiError:
    if isinstance(error, errors.ApiError):
        return error
    if isinstance(error, MarkerNotFound):
        return errors.ApiError(400, "marker", "The marker is gone. List again from the start.")
    LOG.error("A request failed", exc_info=error)
    if isinstance(error, rest.CloudError):
        return errors.ApiError(
            503,
            "cloud_unavailable",
            f"{rest.summary(error)} Try again later, and tell the operator if it lasts.",
        )
    if isinstance(error, db_errors.DBDeadlock):
        return errors.ApiError(
            503, "cloud_unavailable", "The database is busy, and nothing was changed. Try again."
        )
    return errors.ApiError(
        500, "internal", "An unexpected error. Tell the operator the request ID."
    )
