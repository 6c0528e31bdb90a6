"""Putting the API together."""

from collections.abc import Callable
from typing import Any

import webob
import webob.dec
from keystonemiddleware import auth_token
from oslo_config import cfg
from oslo_db import exception as db_errors
from oslo_middleware import http_proxy_to_wsgi, request_id
from oslo_policy import policy

from nova_nested.api import dispatch, errors, openapi, policies, routes
from nova_nested.api.call import Backends
from nova_nested.cloud import rest
from nova_nested.common import broker, monitoring, notify, pki, wake, worker_rpc
from nova_nested.common.exceptions import ConfigError
from nova_nested.db import engine, migrate


def from_config(conf: cfg.ConfigOpts) -> Any:
    if not conf.join.gateway_url:
        raise ConfigError("Set [join] gateway_url: join tokens carry it.")
    pki.read_certificates(conf.pki.authority_file)
    broker.name_queues_after("nova-nested-api")
    database = engine.Database(conf)
    migrate.require_current(database)
    notifier = notify.Notifier(conf, "nova-nested-api")
    workers = worker_rpc.Client(conf)
    backends = Backends(
        conf,
        database,
        rest.Cloud(conf, user_waits=True),
        enforcer(conf),
        wake.Waker(conf),
        notifier,
        workers.open_exec,
        workers.measure,
    )
    # Deciding ourselves gives a 401 the same shape as every other error.
    settings = {"oslo_config_config": conf, "delay_auth_decision": True}
    return assemble(backends, lambda inner: auth_token.AuthProtocol(inner, settings))


def enforcer(conf: cfg.ConfigOpts) -> policy.Enforcer:
    rules = policy.Enforcer(conf)
    rules.register_defaults(policies.list_rules())
    return rules


def assemble(backends: Backends, authenticate: Callable[[Any], Any]) -> Any:
    resources = dispatch.Dispatcher(backends, routes.ROUTES)
    discovery = dispatch.Dispatcher(backends, routes.DISCOVERY)
    description = openapi.document()

    @webob.dec.wsgify
    def identified_only(request: webob.Request) -> Any:
        if request.headers.get("X-Identity-Status") == "Confirmed":
            return resources
        error = errors.ApiError(401, "unauthorized", "Send a valid Keystone token as X-Auth-Token.")
        return dispatch.error_response(request, error)

    protected = authenticate(identified_only)

    @webob.dec.wsgify
    def front(request: webob.Request) -> Any:
        path = dispatch.path_of(request)
        if path == monitoring.HEALTH_PATH:
            return _health(backends.database)
        if path == routes.OPENAPI_PATH:
            return dispatch.json_response(200, description)
        kind, _, token = request.headers.get("Authorization", "").partition(" ")
        if kind.lower() == "bearer":
            # As Prometheus sends what it gets from Keystone's OAuth 2.0 endpoint.
            request.headers.setdefault("X-Auth-Token", token)
        return discovery if any(path == each.path for each in routes.DISCOVERY) else protected

    return request_id.RequestId(http_proxy_to_wsgi.HTTPProxyToWSGI(front, backends.conf))


def _health(database: engine.Database) -> webob.Response:
    try:
        migrate.require_current(database)
    except (ConfigError, db_errors.DBError):
        return webob.Response(
            "The database is down or out of date.", 503, content_type="text/plain"
        )
    return webob.Response("OK", content_type="text/plain")
