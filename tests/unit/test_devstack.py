"""The plugin's phases, with the real nova-nested-manage and fakes for DevStack's functions."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nova_nested.cmd import hooks
from nova_nested.common import agent_packages
from nova_nested.common import conf as options
from nova_nested.db import engine, migrate

PLUGIN = Path(__file__).parents[2] / "devstack"
FAKE_DEVSTACK = """
set -e
DEST=$PWD DATA_DIR=$PWD/data NESTED_CONF_DIR=$PWD/etc STACK_USER=$(id -un) REGION_NAME=one
NOVA_CONF=$PWD/nova.conf NOVA_CPU_CONF=$PWD/cpu.conf NOVA_API_PASTE_INI=$PWD/paste.ini
Q_PLUGIN_CONF_FILE=${PWD#/}/ml2.ini TEMPEST_CONFIG=$PWD/tempest.conf
HORIZON_DIR=$PWD/horizon SERVICE_HOST=192.0.2.1 SERVICE_LISTEN_ADDRESS=192.0.2.1
iniset() { printf '[%s]\\n%s = %s\\n' "$2" "$3" "$4" >>"$1"; }
sudo() { "$@"; }
ipv6_unquote() { echo "$1"; }
get_transport_url() { echo rabbit://broker; }
database_connection_url() { echo "sqlite:///$PWD/$1"; }
get_python_exec_prefix() { echo "$PROGRAMS"; }
for name in define_plugin enable_service is_service_enabled; do eval "$name() { :; }"; done
command_not_found_handle() { echo "devstack: $*"; }
source "$PLUGIN/settings"
source "$PLUGIN/plugin.sh" "$@"
"""


@pytest.mark.parametrize("builds", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_stacking_sets_everything_up_and_unstacking_and_cleaning_undo_it(tmp_path, builds):
    def phase(*words):
        places = {"PLUGIN": str(PLUGIN), "PROGRAMS": str(Path(sys.executable).parent)}
        places["NESTED_BUILD_AGENT"] = str(builds)
        command = ["bash", "-c", FAKE_DEVSTACK, "stack.sh", *words]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | places, text=True)

    files = [tmp_path / name for name in ("nova.conf", "paste.ini", "ml2.ini")]
    files[0].write_text("[DEFAULT]\n")
    shutil.copy(Path(sys.prefix, "etc/nova/api-paste.ini"), files[1])
    files[2].write_text("[ml2]\nmechanism_drivers = ovn,logger\n")
    before = [each.read_text() for each in files]

    (tmp_path / "nova-nested").symlink_to(PLUGIN.parent)
    horizon = tmp_path / "horizon/openstack_dashboard/local"
    for name in ("enabled", "local_settings.d"):
        (horizon / name).mkdir(parents=True)

    assert "nova-nested server,dashboard" in phase("stack", "install")
    phase("stack", "post-config")
    copy = Path(shutil.copy(files[0], tmp_path / "cpu.conf"))
    started = phase("stack", "extra")
    phase("stack", "test-config")

    conf = options.new()
    options.parse(conf, ["--config-file", str(tmp_path / "etc/nova-nested.conf")])
    migrate.require_current(engine.Database(conf))
    assert conf.join.gateway_url == "wss://192.0.2.1:8791"
    assert "BEGIN CERTIFICATE" in (tmp_path / "etc/pki/gateway.pem").read_text()
    assert len(agent_packages.current(conf)) == builds
    assert conf.join.package_dir in (tmp_path / "etc/nova-nested-gateway.conf").read_text()
    assert "rabbit" not in (tmp_path / "etc/nova-nested-gateway.conf").read_text()
    assert "NestedZoneFilter" in files[0].read_text()
    assert hooks.is_in_every_pipeline(files[1])
    assert "mechanism_drivers = nested,ovn,logger" in files[2].read_text()
    assert "get_or_create_endpoint nested-compute one http://192.0.2.1:8790" in started
    assert started.count("run_process") == 5
    assert "nested_compute = True" in (tmp_path / "tempest.conf").read_text()
    assert "ADD_INSTALLED_APPS" in (horizon / "enabled/_1090_nested_group.py").read_text()
    assert "POLICY_FILES" in (horizon / "local_settings.d/_90_nested.py").read_text()

    assert phase("unstack").count("stop_process") == 5
    phase("clean")
    assert [each.read_text() for each in files] == before
    assert copy.read_text() == before[0]
    assert not (tmp_path / "etc").exists()
    assert not list(horizon.glob("*/*"))
