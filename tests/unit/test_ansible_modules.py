"""What the Ansible modules decide by themselves. The lab runs them against the real API."""

import dataclasses
import json
import runpy
from pathlib import Path
from unittest import mock

import openstack
import pytest
import yaml
from ansible.module_utils import basic, testing

from ansible_collections.nova_nested.cloud.plugins.doc_fragments import common
from ansible_collections.nova_nested.cloud.plugins.module_utils import task
from nova_nested.client import bootstrap, resources
from nova_nested.server_settings import container_config

CONFIG = "#container-config\nenv: {PASSWORD: s3cret}\ncommand: run --token s3cret\n"
AUTH = {"auth_url": "https://keystone", "username": "root", "project_name": "nested"}
SERVER_ID = "11111111-1111-1111-1111-111111111111"


@pytest.fixture
def client(monkeypatch):
    cloud = mock.Mock(current_project_id="ours")
    monkeypatch.setattr(openstack, "connect", mock.Mock(return_value=cloud))
    monkeypatch.setattr(basic.AnsibleModule, "log", lambda *_, **__: None)
    settings = dataclasses.asdict(container_config.parse(CONFIG.encode()))
    server = resources.Server(id=SERVER_ID, project_id="ours", config=CONFIG, settings=settings)
    found = cloud.nested_compute
    found.find_server.return_value = found.get_server.return_value = server
    return found


@pytest.fixture
def run(client, capsys):
    def module(module_name, **arguments):
        path = f"ansible_collections.nova_nested.cloud.plugins.modules.{module_name}"
        with testing.patch_module_args({"name": "db", **arguments}), pytest.raises(SystemExit):
            runpy.run_module(path, run_name="__main__")
        return json.loads(capsys.readouterr().out)

    return module


def test_an_update_shows_no_secret_and_masks_no_id_that_contains_a_value(run):
    config = CONFIG.replace("s3cret", "s3cret-2")

    result = run("server_update", config=config, env={"WORKERS": "1"})

    assert result["diff"]["after"].keys() == {"command", "env.PASSWORD", "env.WORKERS"}
    assert result["server"]["id"] == SERVER_ID
    assert "s3cret" not in json.dumps(result)


def test_comments_and_layout_restart_nothing(run, client):
    config = "#container-config\n# New.\ncommand: [run, --token, s3cret]\n"

    assert not run("server_update", config=config, env={"PASSWORD": "s3cret", "X": None})["changed"]
    client.update_server.assert_not_called()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"env": {"PIN": 83}}, "Quote it"),
        ({"config": "env: {A: s3cret}"}, "first line"),
        ({"config": "#container-config\nenv: s3cret"}, "line 2"),
        ({}, "nothing to update"),
    ],
)
def test_a_mistake_in_an_update_is_refused(run, client, arguments, words):
    result = run("server_update", **arguments)

    assert words in result["msg"] and "s3cret" not in json.dumps(result)
    client.update_server.assert_not_called()


@pytest.mark.parametrize("is_asked", [False, True])
def test_facts_have_secrets_only_when_asked(run, is_asked):
    result = run("server_info", show_secrets=is_asked)

    assert result["server"]["settings"]["env_names"] == ["PASSWORD"]
    assert ("s3cret" in json.dumps(result)) == is_asked


def test_a_link_from_a_hostile_host_is_neither_read_nor_kept(run, client, tmp_path):
    (private := tmp_path / "private").write_text("s3cret")
    client.copy_from_server.side_effect = lambda _, __, to, **___: Path(to).symlink_to(private)

    result = run("server_copy", src="/file", dest=str(tmp_path / "copy"), direction="from")

    assert "not a plain file" in result["msg"] and "checksum" not in result
    assert list(tmp_path.iterdir()) == [private]


@pytest.mark.parametrize("password", ["s3cret", "agent"])
def test_a_join_script_is_whole_whichever_words_the_credentials_have(run, client, password):
    client.find_host.return_value = None
    client.find_zone.return_value = resources.Zone(id="zone")
    host = client.delegate_host.return_value = resources.Host(name="nested", join_token="nn1_x")

    result = run("host", zone="edge", auth=AUTH | {"password": password})

    assert result["join_script"] == bootstrap.script(host)
    assert result["host"]["name"] == "nested"
    assert password not in json.dumps(result["invocation"])


@pytest.mark.parametrize("secret", ["password", "token", "application_credential_secret"])
@pytest.mark.parametrize("option", ["auth", "cloud"])
def test_a_failure_shows_the_projects_name_and_no_credential(run, client, option, secret):
    client.find_server.side_effect = openstack.exceptions.SDKException("nested refused s3cret")
    auth = AUTH | {secret: "s3cret"}

    result = run("server_info", **{option: auth if option == "auth" else {"auth": auth}})

    assert result["msg"].startswith("nested refused ") and "s3cret" not in json.dumps(result)


@pytest.mark.parametrize(
    ("given", "passed"),
    [
        ({}, {}),
        (
            {"cloud": "ours", "region_name": "North", "ca_cert": "/ca", "auth_type": "token"},
            {"cloud": "ours", "region_name": "North", "cacert": "/ca", "auth_type": "token"},
        ),
        (
            {"validate_certs": False, "client_cert": "/c", "client_key": "/k", "api_timeout": 5},
            {"verify": False, "cert": "/c", "key": "/k", "api_timeout": 5},
        ),
        ({"cacert": "/ca", "endpoint_type": "admin"}, {"cacert": "/ca", "interface": "admin"}),
        ({"cloud": {"auth": AUTH}, "interface": "admin"}, {"auth": AUTH, "interface": "admin"}),
    ],
)
def test_the_connection_takes_the_options_of_openstack_cloud(run, given, passed):
    assert "failed" not in run("server_info", **given)
    openstack.connect.assert_called_once_with(**passed)


def test_the_common_options_are_documented_as_they_are():
    documented = yaml.safe_load(common.ModuleDocFragment.DOCUMENTATION)["options"]

    def without(key, options):
        return {name: {k: v for k, v in o.items() if k != key} for name, o in options.items()}

    assert without("description", documented) == without("no_log", task._COMMON)
