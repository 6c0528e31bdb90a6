"""What an operator does: following the guide, and checking the result."""

import json
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from openstack import exceptions

from nova_nested.cmd import hooks
from nova_nested.lab import layout, redundancy, settings
from tests.functional import harness
from tests.functional.harness import until

ROOT = harness.HERE.parents[1]
RELEASE = {"33": "2026.1", "34": "2026.2"}[metadata.version("nova").partition(".")[0]]
# A compute node's file, as a distribution leaves it, and the environment of its Nova.
BEFORE_THE_GUIDE = """
sed "s|{etc}|/etc/lab|" /etc/lab/clouds.yaml >/root/clouds.yaml
sed "s|{etc}|/etc/lab|" /etc/lab/nova-cpu.conf >/root/nova-cpu.conf
printf '[DEFAULT]\\nlog_dir = /var/log/nova\\n' >>/root/nova-cpu.conf
install -d -m 700 /var/log/nova
apt-get update -qq && apt-get install -qq --no-install-recommends python3-venv
python3 -m venv /opt/openstack
/opt/openstack/bin/pip install --quiet --no-compile python-openstackclient
/opt/openstack/bin/pip freeze >/root/frozen
"""
THIS_CLOUD = """
export PATH=/opt/openstack/bin:$PATH OS_CLIENT_CONFIG_FILE=/root/clouds.yaml OS_CLOUD=admin
source=file://$(echo /run/host/nova_nested-*.whl) constraints=/run/host/constraints.txt
nova_version={nova} openstack_venv=/opt/openstack
nova_conf=/etc/lab/nova.conf nova_cpu_conf=/root/nova-cpu.conf paste=/etc/lab/api-paste.ini
ml2_conf=/etc/lab/plugins/ml2/ml2_conf.ini
database='{database}' transport=rabbit://lab:{broker}@127.0.0.1/
keystone={keystone}/v3 region={region} interface=public ca_file=/etc/lab/cloud-ca.crt
memcached=127.0.0.1:11211 api_url={api} internal_api_url={api}
gateway={gateway} open_networks={network}
name_servers=
"""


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


@pytest.fixture
def bare(lab, outer_network):
    """Another lab, of which the tests use only the commands."""
    other = layout.Lab(lab.folder / "bare")
    outside = ("nsenter", f"--net={outer_network}", "env", "-u", "no_proxy")

    def run(*words, feed="", check=True):
        command = harness.lab_command(other.folder, *words)
        command["args"] = [*outside, *command["args"]]
        done = subprocess.run(**command, input=feed, capture_output=True, text=True)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done.stdout

    try:
        run("up", "--bare", "--hardened", "--systemd", "--hosts", 1)
        folder, lock = other.machine(layout.OPERATOR), ROOT / f"locks/{RELEASE}.txt"
        wheels = [*outside, sys.executable, "-m", "pip", "wheel", "--quiet", "-c", lock, "-w"]
        # redis needs async-timeout below Python 3.11.3.
        needed = (f"{ROOT}[server]", "pymysql", "python-openstackclient", "async-timeout")
        subprocess.run([*wheels, folder / "root/var/cache/lab", *needed], check=True)
        shutil.copy(next(folder.glob("root/var/cache/lab/nova_nested-*")), folder)
        # The machine reaches neither conda-forge nor an index, so it cannot build the agent.
        shutil.copytree(other.packages, folder / "packages")
        shutil.copy(lock, folder / "constraints.txt")
        create, serve = redundancy.database_commands(folder / "database", folder / "database.sock")
        run("exec", "--", *create)
        (folder / "database/nova_nested").mkdir()
        run("exec", "--", "sh", "-c", '"$@" </dev/null >/dev/null 2>&1 &', "sh", *serve)
        yield other, run
    finally:
        run("down")


@pytest.mark.slow
def test_the_guide_leads_to_a_working_service_on_a_hardened_cloud(bare):
    lab, run = bare
    page = (ROOT / "doc/source/operators/install.md").read_text()
    asked, *steps, starting, checking = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    values = THIS_CLOUD.format(
        nova=metadata.version("nova"),
        database=redundancy.database_url(Path("/run/host/database.sock")),
        broker=settings.passwords(lab)["broker"],
        keystone=layout.url("identity", with_tls=True),
        region=layout.REGION,
        api=layout.url("nested-compute", with_tls=True),
        gateway=layout.GATEWAY_ADDRESS,
        network=layout.PHYSICAL_NETWORK,
    )
    assert all(f"{name}=" in values for name in re.findall(r"(?m)^(\w+)=", asked))

    def operator(*scripts, **options):
        return run("on", layout.OPERATOR, "--", "bash", "-ec", "".join(scripts), **options)

    def owner(line):
        return operator(values, f"OS_CLOUD=owner openstack {line}").strip()

    operator(BEFORE_THE_GUIDE.format(etc=lab.etc))
    operator(values, *steps)
    for name in ("nova-api", "nova-scheduler", "neutron"):
        run("restart", name, "--kill")
    operator(values, starting)
    operator("cp -R /run/host/packages /var/lib/nova-nested-packages")
    until(lambda: operator(checking, "echo green", check=False).endswith("green\n"), 180)

    listed = operator(values, "openstack endpoint list --service nested-compute -f value")
    assert " public " in listed and " internal " in listed
    added = operator("/opt/openstack/bin/pip freeze | diff /root/frozen - | grep '^[<>]'")
    assert re.fullmatch(r"> nova-nested @ \S+\n", added)
    zone = owner("nested zone create edge -f value -c availability_zone")
    run(
        "on", "host-1", "--", "sh", feed=owner("nested host delegate edge --external a --user-data")
    )
    owner("nested host show a --wait")
    owner(f"server create --availability-zone {zone} --image busybox --flavor tiny --network lab b")
    until(lambda: owner("server show b -f value -c status") == "ACTIVE", 180)
    until(lambda: "is up as PID 1" in owner("console log show b"))
    restarts = operator("systemctl show --value -p NRestarts 'nova-nested-*'")
    assert restarts.split() == ["0"] * 4

    # Neutron asks a driver for each port of the network.
    for line in (
        "qos policy create slow",
        "set --qos-policy slow lab",
        "qos rule create --type bandwidth-limit --max-kbps 9000 slow",
    ):
        operator(values, f"openstack network {line}")
