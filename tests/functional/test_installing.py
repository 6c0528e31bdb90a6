"""The checks with which an operator tries an installation."""

import json

import pytest
from openstack import exceptions

from nova_nested.cmd import hooks
from tests.functional import harness


def failures(output):
    checks = json.loads(output[output.index("{") :].splitlines()[0])["checks"]
    return {each["check"]: each["details"] for each in checks if each["result"]}


def status(cloud, kind, *changes):
    (file := cloud.lab.etc / "changes.conf").write_text("\n".join(changes))
    files = (f"--config-file={each}" for each in (cloud.lab.etc / "nova-nested.conf", file))
    own = {
        "nova-conf": "nova.conf",
        "paste": "api-paste.ini",
        "ml2-conf": "plugins/ml2/ml2_conf.ini",
    }
    named = (f"--{option}={cloud.lab.etc / name}" for option, name in own.items())
    command = ("nova-nested-status", *files, *named, kind, "check", "--json")
    return failures(cloud.run("exec", "--", *command, ok=None))


def test_the_health_check_is_green_while_all_works(cloud):
    assert status(cloud, "health") == {}


def test_the_api_keeps_no_idle_connection_to_close_under_a_client(cloud):
    assert cloud.owner.nested_compute.get("/zones").headers["Connection"] == "close"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "check", "words"),
    [
        ("[service_auth]\npassword = wrong", "Service user", "Check [service_auth]"),
        ("[service_auth]\ninterface = admin", "Endpoints", "interface and region_name"),
        ("[keystone_authtoken]\ninterface = admin", "Token validation", "[keystone_authtoken]"),
        ("[oslo_messaging_rabbit]\nssl = true", "Broker", "[oslo_messaging_rabbit]"),
        ("[compute]\nnova_config_files = /absent", "Nova's conductor", "nova_config_files"),
    ],
    ids=["password", "endpoints", "tokens", "broker", "nova"],
)
def test_the_upgrade_check_tries_each_setting(cloud, change, check, words):
    assert words in status(cloud, "upgrade", change)[check]


@pytest.mark.slow
def test_a_service_user_without_the_service_role_is_told_so_and_of_ironic(cloud, make):
    keystone, password = cloud.admin.identity, harness.unique("password")
    user = keystone.create_user(name=harness.unique("user"), password=password)
    make.cleanup.callback(keystone.delete_user, user)
    project, role = keystone.find_project("service"), keystone.find_role("admin")
    keystone.assign_project_role_to_user(project, user, role)

    found = status(
        cloud, "upgrade", f"[service_auth]\nusername = {user.name}\npassword = {password}"
    )

    assert "lacks the role service" in found["Service user"]
    assert "rbac_service_role_elevated_access" in found["Bare metal"]


@pytest.mark.slow
def test_hooks_that_a_tool_has_removed_are_noticed_and_the_hosts_are_closed(cloud, make):
    files = [cloud.lab.etc / n for n in ("nova.conf", "api-paste.ini", "plugins/ml2/ml2_conf.ini")]

    def restart():
        for name in ("nova-scheduler", "nova-api", "neutron"):
            cloud.run("restart", name, "--kill")

    zone = make.zone()
    host = make.host(zone, "host-1")
    hooks.disable(*files)
    try:
        restart()
        cloud.host_with(host, "UNAVAILABLE", "FiltersMissing", seconds=240)
        assert status(cloud, "health").keys() == {
            "Scheduler filters",
            "API middleware",
            "ML2 driver",
        }
        with pytest.raises(exceptions.BadRequestException, match="zone is not available"):
            make.server(zone, networks="none")
    finally:
        hooks.enable(*files)
        restart()
        cloud.host_with(host, "READY", seconds=120)

    make.running(zone)
