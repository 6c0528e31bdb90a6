"""The agent's package: what it holds, and how the cloud offers it."""

import hashlib
import io
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import grimp
import pytest

import nova_nested
from nova_nested.client import bootstrap
from nova_nested.client.commands import host as commands
from nova_nested.client.resources import Host
from nova_nested.cmd.agent_package import agent_files, build, formats
from nova_nested.cmd.checks import files as checks
from nova_nested.common import agent_packages
from nova_nested.common.exceptions import ConfigError
from tests.unit import fake_api

NEW = {"OpenStack_API_Version": "nested-compute 1.7"}
FAKE_AGENT = '#!/bin/sh\necho "$*" >>/opt/calls; cat /opt/status 2>/dev/null || :\n'
IMPORT_ALL = """
import importlib, pkgutil, ssl, sys, nova_nested, python_socks.sync, qemu.qmp
for each in pkgutil.walk_packages(nova_nested.__path__, "nova_nested."):
    each.name.endswith("__main__") or importlib.import_module(each.name)
print(sys.prefix, bool(ssl.create_default_context().get_ca_certs()))
"""


def publish(folder, version="1.0", architecture="x86_64"):
    (tree := folder / "tree" / "bin").mkdir(parents=True, exist_ok=True)
    (tree / "nova-nested-agent").write_text(FAKE_AGENT)
    (tree / "nova-nested-agent").chmod(0o775)
    package = formats.archive(tree.parent, version, architecture, folder)
    build.publish([package], folder)
    return package


@pytest.fixture
def folder(conf, tmp_path):
    conf.set_override("package_dir", str(tmp_path / "packages"), "join")
    return tmp_path / "packages"


def test_it_has_the_modules_that_the_agent_imports_and_no_others():
    graph = grimp.build_graph("nova_nested", cache_dir=None)
    own = graph.find_descendants("nova_nested.agent")
    imported = own | graph.find_upstream_modules("nova_nested.agent", as_package=True)

    held = {".".join(each.with_suffix("").parts) for each in agent_files.modules()}

    assert imported <= {each.removesuffix(".__init__") for each in held}
    assert {each for each in held if not each.endswith("__init__")} <= imported


def test_a_token_comes_with_the_digests_of_the_current_packages(conf, database, folder):
    api = fake_api.Api(conf, database)
    line = f"POST /v1/hosts/{api.host(api.zone())['id']}/token"
    assert api.ok(line, **NEW)["agent_download"] is None

    publish(folder)
    arm, newer = publish(folder, architecture="aarch64"), publish(folder, "2.0")

    assert "agent_download" not in api.ok(line)
    host = Host.existing(**api.ok(line, **NEW))
    installer = (folder / "install.sh").read_bytes()
    assert hashlib.sha256(installer).hexdigest() in bootstrap.command(host)
    assert f"https{conf.join.gateway_url[3:]}/agent --join" in bootstrap.command(host)
    for script in (installer.decode(), bootstrap.script(host)):
        assert arm.sha256 in script and newer.sha256 in script


@pytest.mark.parametrize(
    ("file", "content"), [("index.json", "[{"), ("index.json", "[{}]"), ("install.sh", None)]
)
def test_a_damaged_folder_is_logged_and_offers_nothing(conf, folder, caplog, file, content):
    publish(folder)
    (folder / file).write_text(content) if content else (folder / file).unlink()

    assert agent_packages.download(conf, "project") is None
    assert "Build the agent again" in caplog.text


def test_the_upgrade_check_says_when_to_build(conf, folder):
    def said():
        return " ".join(each.details for each in checks.agent_package(conf))

    assert "only machines that have the agent can join" in said()
    conf.set_override("agent_package", "nova-nested[agent]", "join")
    assert "do not install [join] agent_package" in said()
    publish(folder, "0.1.0")
    assert "Hosts get the agent 0.1.0" in said()
    publish(folder, nova_nested.__version__)
    assert not said()


@pytest.mark.parametrize("options", [[], ["-f", "value", "-c", "join_command"]])
def test_the_command_is_printed_on_a_line_of_its_own(options):
    app = mock.Mock(stdout=io.StringIO())
    app.client_manager.nested_compute.issue_token.return_value = Host(join_token="nn1_a")
    command = commands.IssueToken(app, None)

    command.run(command.get_parser("issue").parse_args(["web", "--allow-upgrades", *options]))

    assert app.stdout.getvalue().splitlines()[-1].endswith("join --allow-upgrades nn1_a")


def test_a_build_names_the_programs_that_it_lacks_before_it_starts(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")

    with pytest.raises(ConfigError, match=r"needs micromamba.*elfutils.*rpm-build"):
        build.build(tmp_path / "out", build.ARCHITECTURES, build.FORMATS)

    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(os.geteuid() != 0, reason="The package managers chroot.")
@pytest.mark.parametrize(
    ("wrap", "install", "remove"),
    [
        (formats.deb, "dpkg --force-depends --root {} --install", "dpkg --root {} --remove"),
        (formats.rpm, "rpm --root {} --nodeps --upgrade", "rpm --root {} --erase"),
    ],
    ids=["deb", "rpm"],
)
def test_a_native_package_upgrades_beside_the_old_tree_and_stays_on_a_host(
    tmp_path, wrap, install, remove
):
    def run(command, last):
        return subprocess.run([*command.format(root).split(), last], capture_output=True, text=True)

    root, home = tmp_path / "root", tmp_path / "root/opt/nova-nested"
    for name in ("bin", "dev", "var/lib/dpkg"):
        (root / name).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), root / "bin")
    subprocess.run(["chroot", root, "/bin/busybox", "--install", "/bin"], check=True)

    for version in ("1.0", "1.0.post1+gabc"):
        done = run(install, wrap(publish(tmp_path, version, platform.machine()), tmp_path))
        assert done.returncode == 0, done.stderr

    assert (root / "opt/calls").read_text() == "activate\nactivate\n"
    assert sorted(each.name for each in home.iterdir()) == ["1.0", "1.0.post1+gabc"]
    (home / "current").symlink_to("1.0.post1+gabc")
    (root / "opt/status").write_text("gateway: wss://example.com\n")
    assert "still a host" in run(remove, "nova-nested-agent").stderr
    (root / "opt/status").write_text("gateway: none\n")
    assert run(remove, "nova-nested-agent").returncode == 0
    assert not home.exists()


@pytest.mark.slow
def test_one_command_builds_six_small_files_and_the_agent_runs_from_any_folder(tmp_path):
    manage = Path(sys.executable).with_name("nova-nested-manage")
    subprocess.run([manage, "agent", "build", "--output", out := tmp_path / "out"], check=True)

    sizes = [each.stat().st_size for each in out.glob("nova-nested-agent*")]
    assert len(sizes) == 6 and max(sizes) < 25_000_000
    package = agent_packages.listed_in(out)[platform.machine()]
    subprocess.run(["tar", "-xf", out / package.file, "-C", tmp_path], check=True)
    tree = tmp_path / nova_nested.__version__

    def printed(*command):
        return subprocess.check_output(command, env={"PATH": os.defpath}, cwd="/", text=True)

    assert printed(tree / "bin/nova-nested-agent", "--version") == f"{nova_nested.__version__}\n"
    assert "container:" in printed("sh", "-c", f"{tree}/bin/nova-nested-agent check || :")
    assert printed(tree / "bin/python3", "-c", IMPORT_ALL) == f"{tree} True\n"
    # A library that looked for its settings where it was built could be given others there.
    assert subprocess.run(["grep", "-rlF", out, tree]).returncode == 1
