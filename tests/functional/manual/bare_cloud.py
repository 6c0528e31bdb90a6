"""A hardened cloud without nova-nested, and an operator's machine on which to install it."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import nova_nested
from nova_nested.lab import layout, redundancy, settings
from tests import pages
from tests.functional import harness

RELEASE = {"33": "2026.1", "34": "2026.2"}[metadata.version("nova").partition(".")[0]]
# A compute node's file, as a distribution leaves it, and the environment of its Nova.
_BEFORE_THE_GUIDE = """
sed "s|{etc}|/etc/lab|" /etc/lab/clouds.yaml >/root/clouds.yaml
sed "s|{etc}|/etc/lab|" /etc/lab/nova-cpu.conf >/root/nova-cpu.conf
printf '[DEFAULT]\\nlog_dir = /var/log/nova\\n' >>/root/nova-cpu.conf
install -d -m 700 /var/log/nova
apt-get update -qq && apt-get install -qq --no-install-recommends python3-venv
python3 -m venv /opt/openstack
/opt/openstack/bin/pip install --quiet --no-compile python-openstackclient
/opt/openstack/bin/pip freeze >/root/frozen
"""
AS_ADMIN = """
export PATH=$PATH:/opt/openstack/bin OS_CLIENT_CONFIG_FILE=/root/clouds.yaml OS_CLOUD=admin
"""


class BareCloud:
    """The operator's machine has its own folder as /run/host, and Nova's files in /etc/lab."""

    def __init__(self, folder, outer_network):
        self.lab = layout.Lab(folder)
        self.shared = self.lab.machine(layout.OPERATOR)
        self._outside = ("nsenter", f"--net={outer_network}", "env", "-u", "no_proxy")
        self._lock = pages.ROOT / f"locks/{RELEASE}.txt"
        self.database = redundancy.database_url(Path("/run/host/database.sock"))

    def up(self):
        self.run("up", "--bare", "--hardened", "--systemd", "--hosts", 1)
        # redis needs async-timeout below Python 3.11.3.
        self.fetch(f"{pages.ROOT}[server]", "pymysql", "python-openstackclient", "async-timeout")
        wheel = next(self.shared.glob("root/var/cache/lab/nova_nested-*"))
        self.source = f"file:///run/host/{Path(shutil.copy(wheel, self.shared)).name}"
        # The machine reaches neither conda-forge nor an index, so it cannot build the agent.
        shutil.copytree(self.lab.packages, self.shared / "packages")
        shutil.copy(self._lock, self.shared / "constraints.txt")
        files, socket = self.shared / "database", self.shared / "database.sock"
        create, serve = redundancy.database_commands(files, socket)
        self.run("exec", "--", *create)
        (files / "nova_nested").mkdir()
        self._start(*serve)
        self.operator(_BEFORE_THE_GUIDE.format(etc=self.lab.etc))

    def run(self, *words, check=True):
        command = harness.lab_command(self.lab.folder, *words)
        command["args"] = [*self._outside, *command["args"]]
        done = subprocess.run(**command, input="", capture_output=True, text=True)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done.stdout

    def operator(self, script, **options):
        words = ("on", layout.OPERATOR, "--", "bash", "-ec", f"{AS_ADMIN}\n{script}")
        return self.run(*words, **options).strip()

    def sql(self, query):
        client = ("mariadb", f"--socket={self.shared}/database.sock", "--skip-column-names")
        return self.run("exec", "--", *client, "--execute", query, "nova_nested").strip()

    def fetch(self, *requirements):
        """Put wheels where pip on the operator's machine finds them."""
        pip = (*self._outside, sys.executable, "-m", "pip", "wheel", "--quiet", "-c", self._lock)
        folder = self.shared / "root/var/cache/lab"
        # The lab's agent has the version of this installation, which can be some commits behind.
        version = {"SETUPTOOLS_SCM_PRETEND_VERSION_FOR_NOVA_NESTED": nova_nested.__version__}
        subprocess.run([*pip, "-w", folder, *requirements], env=os.environ | version, check=True)

    def variables(self):
        """This cloud's answers to the first step of the installation."""
        api = layout.url("nested-compute", with_tls=True)
        return {
            "source": self.source,
            "constraints": "/run/host/constraints.txt",
            "nova_version": metadata.version("nova"),
            "openstack_venv": "/opt/openstack",
            "nova_conf": "/etc/lab/nova.conf",
            "paste": "/etc/lab/api-paste.ini",
            "ml2_conf": "/etc/lab/plugins/ml2/ml2_conf.ini",
            "nova_cpu_conf": "/root/nova-cpu.conf",
            "database": self.database,
            "transport": f"rabbit://lab:{settings.passwords(self.lab)['broker']}@127.0.0.1/",
            "keystone": f"{layout.url('identity', with_tls=True)}/v3",
            "region": layout.REGION,
            "interface": "public",
            "ca_file": "/etc/lab/cloud-ca.crt",
            "memcached": "127.0.0.1:11211",
            "api_url": api,
            "internal_api_url": api,
            "gateway": layout.GATEWAY_ADDRESS,
            "open_networks": layout.PHYSICAL_NETWORK,
            "name_servers": "",
        }

    def make_network_node(self):
        """Give the operator's machine the lab's Open vSwitch, by the socket /run/host/ovs.sock."""
        listen = f"UNIX-LISTEN:{self.shared}/ovs.sock,fork"
        self._start("socat", listen, "UNIX-CONNECT:/run/openvswitch/db.sock")
        program, root = shutil.which("ovs-vsctl"), self.shared / "root"
        (root / "opt/ovs").mkdir()
        needed = re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True))
        for each in (program, *needed):
            shutil.copy(each, root / "opt/ovs")
        loader = f"/opt/ovs/{Path(next(e for e in needed if '/ld-' in e)).name}"
        wrapper = root / "usr/local/bin/ovs-vsctl"
        wrapper.write_text(
            f'#!/bin/sh\nexec {loader} --library-path /opt/ovs /opt/ovs/ovs-vsctl "$@"\n'
        )
        wrapper.chmod(0o755)

    def _start(self, *command):
        self.run("exec", "--", "sh", "-c", '"$@" </dev/null >/dev/null 2>&1 &', "sh", *command)


@contextlib.contextmanager
def running(folder, outer_network):
    cloud = BareCloud(folder, outer_network)
    try:
        cloud.up()
        yield cloud
    finally:
        cloud.run("down")
