"""Neutron's real API on SQLite, in a process of its own, since it and Nova share global options.

It has ML2 with the drivers that a test names. No agent runs, and the broker is oslo's fake.
"""

import contextlib
import json
import subprocess
import sys
import urllib.parse

_SETTINGS = """
[DEFAULT]
core_plugin = ml2
service_plugins = {plugins}
auth_strategy = keystone
api_paste_config = {folder}/api-paste.ini
transport_url = fake:/
state_path = {folder}
log_file = {folder}/neutron.log
vlan_transparent = true
vlan_qinq = true
dhcp_agent_notification = false
notify_nova_on_port_status_changes = false
notify_nova_on_port_data_changes = false
[database]
connection = sqlite:///{folder}/neutron?plugin=nested_lab_sqlite
[oslo_concurrency]
lock_path = {folder}
[quotas]
quota_driver = neutron.db.quota.driver_null.DbQuotaDriverNull
[ml2]
type_drivers = flat,vxlan
project_network_types = vxlan
mechanism_drivers = {drivers}
extension_drivers = port_security,qos
[ml2_type_vxlan]
vni_ranges = 1:50
"""
_PIPELINE = """
[pipeline:neutron]
pipeline = context extensions api
[filter:context]
paste.filter_factory = neutron.auth:NeutronKeystoneContext.factory
[filter:extensions]
paste.filter_factory = neutron.api.extensions:plugin_aware_extension_middleware_factory
[app:api]
paste.app_factory = neutron.api.v2.router:APIRouter.factory
"""


class Neutron:
    def __init__(self, process):
        self._process = process

    def call(self, line, body=None, role="admin"):
        """Such as "GET /ports". Return the status and the answer."""
        print(json.dumps([*line.split(), body, role]), file=self._process.stdin, flush=True)
        return tuple(json.loads(self._process.stdout.readline()))

    def get(self, path, kind, **query):
        """As `rest.Service`."""
        query = urllib.parse.urlencode(query, doseq=True)
        status, answer = self.call(f"GET {path.removeprefix('/v2.0')}?{query}")
        assert status == 200, answer
        return answer

    def ok(self, line, body=None):
        status, answer = self.call(line, body)
        assert status < 300, answer
        return answer and next(value for key, value in answer.items() if "links" not in key)


@contextlib.contextmanager
def running(folder, drivers):
    plugins = "router,qos" + ",trunk" * ("openvswitch" in drivers)
    settings = _SETTINGS.format(folder=folder, drivers=drivers, plugins=plugins)
    (folder / "neutron.conf").write_text(settings)
    (folder / "api-paste.ini").write_text(_PIPELINE)
    # As a script, since this package imports Nova.
    command = [sys.executable, "-P", __file__, folder]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            yield Neutron(process)
        finally:
            process.kill()


def _serve(folder):
    import sqlalchemy
    import webob
    from neutron.common import config
    from neutron.db.migration.models import head

    head.get_metadata().create_all(sqlalchemy.create_engine(f"sqlite:///{folder}/neutron"))
    config.register_common_config_options()
    config.init([], default_config_files=[f"{folder}/neutron.conf"])
    config.setup_logging()
    application = config.load_paste_app("neutron")
    for line in sys.stdin:
        method, path, body, role = json.loads(line)
        who = {"X-User-Id": "user", "X-Project-Id": "project", "X-Roles": f"reader,member,{role}"}
        request = webob.Request.blank(path, method=method, headers=who)
        request.script_name = "/v2.0"
        if body:
            request.content_type, request.json = "application/json", body
        answer = request.get_response(application)
        is_json = answer.content_type == "application/json" and answer.body
        print(json.dumps([answer.status_int, answer.json if is_json else None]), flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1])
