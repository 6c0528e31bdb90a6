"""Nova's API, conductor and scheduler, and Placement, on SQLite. No request leaves the process."""

import contextlib
import functools
import io
import shutil
import sqlite3
import types
import urllib.parse
from concurrent import futures
from unittest import mock

import futurist
import nova.conf
import oslo_messaging
import oslo_policy.policy
import requests
import sqlalchemy
import webob
import webob.dec
from keystoneauth1 import adapter, session, token_endpoint
from neutronclient.v2_0 import client as neutron_client
from nova import config, context, objects, policy, rpc
from nova.api import openstack
from nova.api.openstack.compute import routes
from nova.conductor import manager as conductor
from nova.db import migration
from nova.network import neutron
from nova.objects import base
from nova.scheduler import manager as scheduler
from nova.scheduler.client import report
from oslo_config import cfg
from placement import conf as placement_conf
from placement import db_api, deploy
from placement.db.sqlalchemy import migration as placement_migration

from nova_nested.cloud import placement, rest
from nova_nested.cmd import hooks
from nova_nested.compute import nova_compat
from nova_nested.middleware import router
from nova_nested.scheduler import heartbeat
from tests.inprocess import broker, fakes
from tests.unit import samples

CONF = nova.conf.CONF
_ROLES = {"admin": ("admin", "service"), "operator": ("admin",)}
_FILTERS = ",".join(
    (*hooks.NOVA_DEFAULTS["enabled_filters"], "SameHostFilter", "DifferentHostFilter")
)
_SETTINGS = """
[DEFAULT]
transport_url = fake:/
state_path = {folder}
host = worker
compute_driver = {driver}
sync_power_state_interval = -1
periodic_enable = false
allow_resize_to_same_host = true
service_down_time = 36000
manager_shutdown_timeout = 0
vif_plugging_timeout = 0
[api]
response_validation = ignore
[api_database]
connection = sqlite:///{folder}/api?plugin=nested_lab_sqlite
[database]
connection = sqlite:///{folder}/cell1?plugin=nested_lab_sqlite
[oslo_concurrency]
disable_process_locking = true
[quota]
driver = nova.quota.NoopQuotaDriver
[filter_scheduler]
track_instance_changes = false
enabled_filters = {filters}
[oslo_policy]
policy_file = {folder}/policy.yaml
[glance]
api_servers = http://glance
[vnc]
enabled = false
"""


class _Wire(requests.adapters.BaseAdapter):
    def __init__(self, applications):
        self._applications = applications

    def send(self, request, **options):
        body = request.body.read() if hasattr(request.body, "read") else request.body or b""
        asked = webob.Request.blank(request.url, method=request.method, headers=request.headers)
        asked.body = body.encode() if isinstance(body, str) else body
        answer = asked.get_response(self._applications[urllib.parse.urlsplit(request.url).netloc])
        response = requests.Response()
        response.status_code, response.raw = answer.status_int, io.BytesIO(answer.body)
        response.request, response.url = request, request.url
        response.headers.update(answer.headers)
        return response

    def close(self):
        pass


class _Remembering:
    """Placement, whose answer to a GET stands until the next change."""

    def __init__(self, application):
        self._application, self.answers = application, {}

    @webob.dec.wsgify
    def __call__(self, request):
        if request.method != "GET":
            self.answers.clear()
            return self._application
        key = request.url, *map(request.headers.get, ("OpenStack-API-Version", "X-Auth-Token"))
        if key not in self.answers:
            self.answers[key] = request.get_response(self._application)
        return self.answers[key].copy()


def _reusing_aliases(alias):
    """Placement names its tables anew for each query, and SQLAlchemy then copies every column."""
    named = functools.cache(alias)

    def reuse(source, name=None, **options):
        is_reusable = name and isinstance(source, sqlalchemy.Table)
        return (named if is_reusable else alias)(source, name, **options)

    return reuse


def run_inline(executor, work, *arguments, **options):
    future = futures.Future()
    try:
        future.set_result(work(*arguments, **options))
    except Exception as error:
        future.set_exception(error)
    return future


class Services:
    def __init__(self, folder, patch):
        self.broker, self.neutron, self.glance = broker.Broker(), fakes.Neutron(), fakes.Glance()
        self._applications = {"neutron": self.neutron, "glance": self.glance}
        self._applications["keystone"] = self.keystone = fakes.Keystone()
        self._http = requests.Session()
        self._http.trust_env = False
        self._http.mount("http://", _Wire(self._applications))
        self._patch = patch
        # oslo.db would open the file anew for each transaction.
        pooled = functools.partial(sqlalchemy.create_engine, poolclass=sqlalchemy.QueuePool)
        patch.setattr(
            sqlalchemy, "create_engine", lambda url, poolclass=None, **k: pooled(url, **k)
        )
        # It would also yield to other green threads after each transaction, and there are none.
        patch.setattr("oslo_db.sqlalchemy.engines._thread_yield", lambda *_: None)
        # Placement would check its own schemas at each request.
        patch.setattr("jsonschema.Draft202012Validator.check_schema", lambda *_, **__: None)
        patch.setattr(sqlalchemy, "alias", _reusing_aliases(sqlalchemy.alias))
        self._start_placement(folder)
        self._start_nova(folder)

    def client(self, name, service_type=None, version=None, token="admin"):
        """A token is the ID of a project, "operator", or "admin", which is a service too."""
        auth = token_endpoint.Token(f"http://{name}", token)
        opened = session.Session(auth, self._http)
        return adapter.Adapter(
            opened, service_type, endpoint_override=auth.endpoint, default_microversion=version
        )

    def cloud(self):
        """In place of `rest.Cloud`."""
        return types.SimpleNamespace(
            nova=rest.Service(self.client("nova", "compute", "2.88")),
            placement=rest.Service(self.client("placement", "placement", "1.37")),
            **{name: rest.Service(self.client(name)) for name in ("neutron", "glance", "keystone")},
            project_id="service",
            user_id="service",
            nova_by_trust=self._nova_by_trust,
        )

    def _nova_by_trust(self, trust_id):
        if trust_id not in self.keystone.trusts:
            raise rest.NotFound(url="http://keystone/v3/auth/tokens")
        return rest.Service(self.client("nova", "compute", "2.88", self.keystone.trusts[trust_id]))

    def seed(self):
        for name, disk in (("small", 1), ("large", 2)):
            flavor = {"id": name, "name": name, "vcpus": 1, "ram": 64, "disk": disk}
            self.client("nova").post("/flavors", json={"flavor": flavor})
        placement.define_traits(self.cloud())

    def fakes_state(self):
        return [vars(self.neutron), vars(self.glance), vars(self.keystone)]

    def reset(self, fakes_state):
        """Bring what is not in a database in line with those."""
        self._placement.answers.clear()
        self.broker.waiting.clear()
        self.broker.losing.clear()
        self.neutron.__dict__, self.glance.__dict__, self.keystone.__dict__ = fakes_state
        self._scheduler.host_manager._init_aggregates()
        report.report_client_singleton().clear_provider_cache()

    @contextlib.contextmanager
    def cell_down(self):
        def refuse(connection, *_):
            if connection.engine.url.database.endswith("cell1"):
                raise ConnectionError("The cell's database is down")

        sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", refuse)
        try:
            yield
        finally:
            sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", refuse)

    @contextlib.contextmanager
    def forbidding(self, rule):
        """One of Nova's policy rules, to everybody."""
        policy.init()
        with mock.patch.dict(
            policy._ENFORCER.rules, {rule: oslo_policy.policy._checks.FalseCheck()}
        ):
            yield

    def _start_placement(self, folder):
        conf = cfg.ConfigOpts()
        placement_conf.register_opts(conf)
        url = f"sqlite:///{folder}/placement?plugin=nested_lab_sqlite"
        conf.set_override("connection", url, "placement_database")
        conf.set_override("auth_strategy", "noauth2", "api")
        conf([], default_config_files=[])
        db_api.configure(conf)
        placement_migration.create_schema()
        self._applications["placement"] = self._placement = _Remembering(deploy.loadapp(conf))

    def _start_nova(self, folder):
        file, patch = folder / "nova.conf", self._patch
        file.write_text(
            _SETTINGS.format(folder=folder, driver=nova_compat.PLACEHOLDER_DRIVER, filters=_FILTERS)
        )
        (folder / "policy.yaml").write_text('"compute:servers:create:requested_destination": "@"')
        hooks.enable(file, None, None)
        config.parse_args(["nova"], default_config_files=[str(file)])
        reporter = self.client("placement", "placement")
        reporter.request = functools.partial(reporter.request, raise_exc=False)
        ports = neutron_client.Client(
            session=self.client("neutron").session, endpoint_override="http://neutron"
        )
        patch.setattr("nova.utils.get_sdk_adapter", lambda *_, **__: reporter)
        patch.setattr(neutron, "get_client", lambda *_, **__: neutron.ClientWrapper(ports, True))
        patch.setattr("nova.image.glance.get_default_image_service", lambda: self.glance)
        patch.setattr("nova.image.glance.get_remote_image_service", lambda _, i: (self.glance, i))
        patch.setattr(oslo_messaging.Transport, "_send", staticmethod(self.broker.send))
        patch.setattr(futurist.ThreadPoolExecutor, "submit", run_inline)
        patch.setattr(heartbeat, "start", lambda: None)
        self._make_databases(folder)
        self._serve("conductor", conductor.ConductorManager())
        self._scheduler = scheduler.SchedulerManager()
        self._serve("scheduler", self._scheduler)
        application = openstack.FaultWrapper(router.NestedMiddleware(routes.APIRouterV21()))
        self._applications["nova"] = _authenticated(application)

    def _make_databases(self, folder):
        migration.db_sync(database="api")
        migration.db_sync()
        with contextlib.closing(sqlite3.connect(folder / "cell1")) as database:
            database.execute("PRAGMA wal_checkpoint")
        shutil.copy(folder / "cell1", folder / "cell0")
        for name, uuid in (("cell0", objects.CellMapping.CELL0_UUID), ("cell1", samples.an_id(1))):
            url = f"sqlite:///{folder}/{name}?plugin=nested_lab_sqlite"
            places = {"transport_url": "none:///", "database_connection": url}
            objects.CellMapping(
                context.get_admin_context(), uuid=uuid, name=name, **places
            ).create()

    def _serve(self, topic, manager):
        target = oslo_messaging.Target(topic=topic, server=topic)
        endpoints = [manager, *manager.additional_endpoints]
        server = rpc.get_server(target, endpoints, base.NovaObjectSerializer())
        self.broker.listen(topic, 0, lambda message: server._process_incoming([message]))


def _authenticated(application):
    @webob.dec.wsgify
    def with_context(request):
        token = request.headers["X-Auth-Token"]
        roles = ["reader", "member", *_ROLES.get(token, ())]
        request.environ["nova.context"] = context.RequestContext(token, token, roles=roles)
        request.script_name = "/v2.1"
        return application

    return with_context
