"""The API in front of services, on loopback, that refuse or hang."""

import json
import threading
import time
from concurrent import futures
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from keystoneauth1 import loading

from nova_nested.cloud import rest
from nova_nested.common.conf import SERVICE_AUTH
from nova_nested.db import hosts
from tests.unit import fake_api, samples

NEW = {"OpenStack_API_Version": "nested-compute 1.6"}
_TYPES = {"nova": "compute", "placement": "placement"}


class Services(ThreadingHTTPServer):
    """Keystone, Nova and Placement. `faults` has one for each that does not work."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.faults, self.over = {}, threading.Event()

    def answer(self, name):
        if name != "keystone":
            return {"servers": [], "allocations": {}, "usages": {"VCPU": 2}}
        catalog = [
            {"type": kind, "endpoints": [{"interface": i, "url": f"{self.url}/{each}"}]}
            for each, kind in _TYPES.items()
            for i in ("public", "internal")
        ]
        return {"token": {"expires_at": "2999-01-01T00:00:00Z", "catalog": catalog}}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        name = self.path.split("/")[1]
        fault = self.server.faults.get(name)
        if fault == "hangs":
            self.server.over.wait(20)
        if fault in ("hangs", "hangs up"):
            return
        self.send_response(fault if isinstance(fault, int) else 200)
        self.send_header("X-Subject-Token", "token")
        self.end_headers()
        self.wfile.write(b"<html>" if fault else json.dumps(self.server.answer(name)).encode())

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def services(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Services() as made:
        threading.Thread(target=made.serve_forever, args=(0.01,), daemon=True).start()
        yield made
        made.over.set()
        made.shutdown()


@pytest.fixture
def api(conf, database, services):
    conf.register_opts(loading.get_auth_plugin_conf_options("v3token"), SERVICE_AUTH)
    settings = {"auth_type": "v3token", "auth_url": f"{services.url}/keystone/v3", "token": "t"}
    for name, value in settings.items():
        conf.set_override(name, value, SERVICE_AUTH)
    conf.set_override("timeout", 2, SERVICE_AUTH)
    made = fake_api.Api(conf, database, rest.Cloud(conf, user_waits=True))
    made.host_id = made.host(made.zone())["id"]
    database.run(hosts.update, made.host_id, facts=samples.FACTS)
    return made


@pytest.mark.parametrize("name", ["Nova", "Placement", "Keystone"])
@pytest.mark.parametrize(
    ("fault", "says"),
    [
        ("hangs", "did not answer in time"),
        ("hangs up", "cannot be reached"),
        (503, "answered with an error (HTTP 503)"),
        (403, "refused nova-nested's request (HTTP 403)"),
    ],
)
def test_the_service_that_fails_is_named_soon(api, services, name, fault, says):
    services.faults[name.lower()], began = fault, time.monotonic()

    refusal = api.refused(503, f"GET /v1/hosts/{api.host_id}/servers")

    assert refusal.startswith(f"{name} {says}.") and "127.0.0.1" not in refusal
    assert time.monotonic() - began < 8
    services.faults.clear()
    assert api.ok(f"GET /v1/hosts/{api.host_id}/servers") == {"servers": []}


def test_a_proxys_page_in_place_of_an_answer_is_not_our_own_error(api, services):
    services.faults["nova"] = "a page"

    assert api.refused(503, f"GET /v1/hosts/{api.host_id}/servers").startswith("Nova gave")


def test_a_service_that_hangs_holds_only_one_of_the_apis_threads(api, services):
    def seconds(_):
        began = time.monotonic()
        assert "Nova did not answer" in api.refused(503, f"GET /v1/hosts/{api.host_id}/servers")
        return time.monotonic() - began

    services.faults["nova"] = "hangs"
    seconds(None)

    with futures.ThreadPoolExecutor(4) as threads:
        assert sum(each > 1.9 for each in threads.map(seconds, range(4))) == 1


@pytest.mark.parametrize("fault", ["hangs", 503, 404])
def test_figures_that_placement_does_not_give_are_unknown_and_not_zero(api, services, fault):
    def shown():
        return [api.ok(f"GET /v1/{kind}", **NEW)[kind][0] for kind in ("zones", "hosts")]

    assert [(e["used"]["vcpus"], e["usage_error"]) for e in shown()] == [(2, None)] * 2
    services.faults["placement"] = fault

    for each in shown():
        assert (each["capacity"]["vcpus"], each["used"], each["free"]) == (32, None, None)
        assert "Placement" in each["usage_error"]
    assert api.ok("POST /v1/zones", {"name": "empty"}, **NEW)["usage_error"] is None
