"""The modules for OpenTofu, with the real tool and providers, against our API on loopback."""

import json
import os
import re
import ssl
import sys
from concurrent import futures
from pathlib import Path
from wsgiref import simple_server

import pytest
import webob.dec

from nova_nested.api.handlers import declared
from nova_nested.api.schemas import version
from nova_nested.common import pki
from nova_nested.db import tokens
from nova_nested.protocol import token
from tests.functional import opentofu
from tests.inprocess import fakes, on_demand, users
from tests.unit import samples

pytestmark = pytest.mark.slow

OTHER = "b" * 32
PLAN = """
terraform {
  required_providers {
    restapi = { source = "Mastercard/restapi" }
  }
}
variable "name" { default = "built" }
variable "ratio" { default = 2 }
variable "serial" { default = 0 }
variable "bounds" { default = null }
variable "retries" { default = 60 }

module "cloud" { source = "MODULES/connection" }
provider "restapi" {
  uri                  = module.cloud.uri
  headers              = module.cloud.headers
  root_ca_file         = module.cloud.ca_file
  write_returns_object = true
  retries {
    max_retries = var.retries
    max_wait    = 1
  }
}

# Its output is unknown in the plan that changes it.
resource "terraform_data" "ratio" { input = var.ratio }

module "zone" {
  source      = "MODULES/zone"
  name        = var.name
  description = "<Grüße> & ${terraform_data.ratio.output}"
}
module "member" {
  source     = "MODULES/member"
  zone       = module.zone
  project_id = "OTHER"
  max_vcpus  = terraform_data.ratio.output
}
module "host" {
  source       = "MODULES/host"
  zone         = module.zone
  name         = "web"
  cpu_ratio    = terraform_data.ratio.output
  memory_ratio = 1.5
  join_serial  = var.serial
  joined_by    = terraform_data.machine.id
}
resource "terraform_data" "machine" {
  triggers_replace = module.host.join_script
  provisioner "local-exec" {
    command     = "printenv SCRIPT >new; mv new script"
    environment = { SCRIPT = module.host.join_script }
  }
}
module "pool" {
  source                   = "MODULES/pool"
  zone                     = module.zone
  name                     = "spare"
  flavor_id                = "parent"
  image_id                 = "IMAGE"
  network_id               = "NETWORK"
  parent_availability_zone = "BELOW"
  size                     = var.bounds == null ? 0 : null
  min_size                 = var.bounds == null ? null : 0
  max_size                 = var.bounds
}
resource "terraform_data" "server" {
  triggers_replace = [module.host.availability_zone, module.pool.availability_zone]
}
"""


class _Quiet(simple_server.WSGIRequestHandler):
    def log_message(self, *_):
        pass


def _use_tls(server, folder):
    """Return the file of its authority, which only clouds.yaml names."""
    authority, key = pki.Authority.create(), pki.new_key()
    certificate = authority.certify_gateway(["127.0.0.1"], key.public_key())
    (folder / "ca.pem").write_text(pki.certificate_pem(authority.certificate))
    (folder / "api.pem").write_text(pki.certificate_pem(certificate) + pki.key_pem(key))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "api.pem")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    return str(folder / "ca.pem")


class Site(users.User):
    """Serves the API while tofu runs, lets the controller work, and runs each join script."""

    def __init__(self, stage, world, patch, folder, server):
        super().__init__(stage, world, patch)
        self._server, self.tokens = server, []
        patch.setattr(declared, "_RETRY_SECONDS", 1)
        server.set_app(self._answer)
        server.timeout = 0.05
        auth = {"endpoint": f"https://127.0.0.1:{server.server_port}", "token": samples.OWNER}
        cloud = {"auth_type": "admin_token", "auth": auth, "cacert": _use_tls(server, folder)}
        (folder / "clouds.yaml").write_text(json.dumps({"clouds": {"ours": cloud}}))
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
        self.tofu = opentofu.Tofu(folder, {"PATH": path, "HOME": str(folder), "OS_CLOUD": "ours"})
        values = {"MODULES": os.path.relpath(opentofu.MODULES, folder), "OTHER": OTHER}
        values |= {"IMAGE": world.services.glance.container, "NETWORK": fakes.NETWORK}
        values["BELOW"] = self.one("zones", "edge")["availability_zone"]
        (folder / "main.tf").write_text(re.sub("|".join(values), lambda m: values[m[0]], PLAN))
        self.tofu("init")

    def serving(self, work, *arguments, **options):
        """The cloud stays in this thread, as in every other test."""
        with futures.ThreadPoolExecutor() as beside:
            result = beside.submit(work, *arguments, **options)
            while not result.done():
                self._server.handle_request()
        return result.result()

    def apply(self, *options, ok=True):
        return self.serving(self.tofu, "apply", "-auto-approve", *options, ok=ok)

    def changes(self, *options):
        return self.serving(self.tofu.changes, *options)

    def one(self, collection, name):
        return next(iter(self.call(f"GET /v1/{collection}?name={name}")[collection]), None)

    def contents(self):
        found = {
            each: sorted(item["id"] for item in self.call(f"GET /v1/{each}")[each])
            for each in ("zones", "hosts", "pools")
        }
        for each in ("aggregates", "services"):
            found[each] = len(self.world.admin.get(f"/os-{each}").json()[each])
        return found | {"trusts": set(self.world.services.keystone.trusts)}

    @webob.dec.wsgify
    def _answer(self, request):
        identity = {"X-Identity-Status": "Confirmed", "X-Roles": "member,reader"}
        project = request.headers.get("X-Auth-Token", "")
        request.headers.update(identity | {"X-User-Id": "someone", "X-Project-Id": project})
        response = request.get_response(self.world.api.application)
        if response.status_int == 429:
            self._run_script()
            self.world.converge()
        return response

    def _run_script(self):
        script = self.tofu.folder / "script"
        if script.exists():
            (text,) = re.findall(r"^token=(\S+)$", script.read_text(), re.MULTILINE)
            script.unlink()
            self.tokens.append(text)
            host_id = token.JoinToken.parse(text).host_id
            host = next((each for each in self.world.machines if each.id == host_id), None)
            if host is None:
                self.world.machines.append(host := self.machine(host_id))
            host.invitation = {"join_token": text}
            self.join(host)


@pytest.fixture
def site(stage, monkeypatch, tmp_path):
    world = stage.world(on_demand.empty_pool)
    with simple_server.make_server("127.0.0.1", 0, None, handler_class=_Quiet) as server:
        made = Site(stage, world, monkeypatch, tmp_path, server)
        yield made
    assert "nn1_" not in "".join(made.tofu.outputs)
    assert not re.search(rf"Token.*{samples.OWNER}", "".join(made.tofu.outputs))


def test_a_second_plan_is_empty_and_a_destroy_leaves_nothing(site):
    before = site.contents()

    site.apply()

    zone, host = site.one("zones", "built"), site.one("hosts", "web")
    assert (zone["description"], site.one("pools", "spare")["status"]) == ("<Grüße> & 2", "READY")
    assert (host["status"], host["cpu_ratio"], host["memory_ratio"]) == ("READY", 2, 1.5)
    assert site.call(f"GET /v1/zones/{zone['id']}/members/{OTHER}")["max_vcpus"] == 2
    site.call(f"PATCH /v1/zones/{zone['id']}", {"public": True}, **users.ADMIN)
    site.change(site.world.machines[-1], disabled=True)
    assert site.changes() == {}

    assert "encrypted_token" in site.apply("-destroy")
    assert site.contents() == before


def test_a_change_by_hand_shows_as_drift_and_is_undone(site):
    site.apply()
    zone, host, pool = (
        site.one("zones", "built"),
        site.one("hosts", "web"),
        site.one("pools", "spare"),
    )
    member = f"/v1/zones/{zone['id']}/members/{OTHER}"

    site.call(f"PATCH /v1/zones/{zone['id']}", {"packing": "pack"})
    site.call(f"PATCH /v1/hosts/{host['id']}", {"name": "other", "disk_ratio": 3})
    site.call(f"PATCH /v1/pools/{pool['id']}", {"heal": True})
    site.call(f"PATCH {member}", {"max_servers": 1})

    assert site.changes() == dict.fromkeys(
        (
            "module.zone.module.settings.restapi_object.settings",
            "module.host.module.settings.restapi_object.settings",
            "module.host.restapi_object.host",
            "module.pool.restapi_object.pool",
            "module.member.restapi_object.member",
        ),
        "update",
    )
    site.apply()
    assert site.one("zones", "built")["packing"] == "spread"
    assert site.one("hosts", "web")["disk_ratio"] == 1
    assert not site.one("pools", "spare")["heal"]
    assert site.call(f"GET {member}")["max_servers"] is None
    assert site.changes() == {}


def test_what_was_deleted_by_hand_is_made_anew(site):
    site.apply()
    old = [site.one(*each) for each in (("hosts", "web"), ("pools", "spare"), ("zones", "built"))]
    host, pool, zone = (each["id"] for each in old)

    site.call(f"DELETE /v1/zones/{zone}/members/{OTHER}")
    # The pool is still on its way out when the apply begins.
    site.call(f"DELETE /v1/hosts/{host}")
    site.wait(lambda: not site.one("hosts", "web"), 8)
    site.call(f"DELETE /v1/pools/{pool}")
    site.apply()

    assert site.one("pools", "spare")["id"] != pool
    assert site.one("hosts", "web")["status"] == "READY"
    assert site.call(f"GET /v1/zones/{zone}/members/{OTHER}")

    site.call(f"DELETE /v1/pools/{site.one('pools', 'spare')['id']}")
    site.call(f"DELETE /v1/hosts/{site.one('hosts', 'web')['id']}")
    site.call(f"DELETE /v1/zones/{zone}")
    site.until_gone({"id": zone})
    site.apply()

    assert site.one("hosts", "web")["zone_id"] == site.one("zones", "built")["id"] != zone
    assert site.changes() == {}


def test_a_new_setting_replaces_no_machine_and_no_server_even_if_it_is_not_yet_known(site):
    site.apply()
    settings = ("-var=ratio=3", "-var=bounds=2")

    planned = site.changes(*settings)
    site.apply(*settings)

    assert {name for name, action in planned.items() if action != "update"} == {
        "module.pool.module.wait[0].terraform_data.cause",
        "module.pool.module.wait[0].restapi_object.ready",
    }
    assert (site.one("hosts", "web")["cpu_ratio"], len(site.tokens)) == (3, 1)
    assert site.changes(*settings) == {}
    assert "Invalid cpu_ratio" in site.apply("-var=ratio=1000", "-var=bounds=2", ok=False)
    site.apply(*settings)
    assert site.changes(*settings) == {}


def test_a_new_serial_joins_the_same_host_again_and_a_new_zone_replaces_it(site):
    site.apply()
    first = site.one("hosts", "web")

    site.apply("-var=serial=1")

    assert site.one("hosts", "web")["id"] == first["id"] and len(set(site.tokens)) == 2
    assert site.world.database.run(tokens.unused_expiry, first["id"]) is None

    site.apply("-var=serial=1", "-var=name=renamed")

    assert site.one("hosts", "web")["zone_id"] == site.one("zones", "renamed")["id"]
    assert site.one("zones", "built") is None


def test_an_apply_that_fails_says_why_and_the_next_goes_on(site, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(version, "MICROVERSIONS", ("1.0", "1.6"))
        assert "operator to upgrade" in " ".join(site.apply(ok=False).split())

    assert "/wait giving up after 1 attempt(s)" in " ".join(
        site.apply("-var=retries=0", ok=False).split()
    )

    site.apply()
    assert (site.one("hosts", "web")["status"], len(site.tokens)) == ("READY", 1)
