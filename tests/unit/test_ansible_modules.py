"""What the Ansible modules decide by themselves. The lab runs them against the real API."""

import dataclasses
import json
import runpy
from pathlib import Path
from unittest import mock

import openstack
import pytest
from ansible.module_utils import basic, testing

from nova_nested.client import resources
from nova_nested.server_settings import container_config

CONFIG = "#container-config\nenv: {PASSWORD: s3cret}\ncommand: run --token s3cret\n"
SERVER_ID = "11111111-1111-1111-1111-111111111111"


@pytest.fixture
def client(monkeypatch):
    cloud = mock.Mock(current_project_id="ours")
    monkeypatch.setattr(openstack, "connect", lambda: cloud)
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
