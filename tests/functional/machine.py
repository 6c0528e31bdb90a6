"""The lab's whole Debian 13 machine, on which everything takes many times as long."""

import subprocess
import sys

import pytest

from nova_nested.lab import layout
from nova_nested.lab.settings import Settings
from tests.functional import harness, networks
from tests.functional.harness import until
from tests.functional.released import WITH_VOLUMES, Release

# This only keeps a broken run from hanging.
SECONDS = 900
HOME = "/opt/nova-nested"
ROOMY = {"reserved_memory_mb": 0, "reserved_disk_gb": 0, "memory_ratio": 9, "disk_ratio": 9}
_PYTHON = "3.13"
_CONTENTS = """
    ls /sys/class/net; nft list tables; ip rule; ip -6 rule; losetup --list
    grep -e nova-nested -e nbdfuse /proc/mounts
    find /sys/fs/cgroup /etc/systemd /etc/sysctl.d -name '*nova-nested*'
    find /var/lib/nova-nested-agent ! -type d 2>/dev/null
    find /run/nova-nested-agent/servers /run/nova-nested-agent/volumes -mindepth 1 2>/dev/null
    systemctl list-units --all --plain --no-legend 'nova-nested*'
    pgrep -a -f 'nova[-_]nested|qemu-[s]|nbd[f]use|swtp[m]'
"""
# As that release's script left it: a virtual environment in the place of today's folder.
_INSTALL_RELEASED = f"""
    rm -rf {HOME}
    apt-get install -qq -y --no-install-recommends python3
    python3 -m venv --without-pip {HOME}
    tar -x -C {HOME}/lib/python{_PYTHON}/site-packages
    program={HOME}/bin/nova-nested-agent
    printf '%s\\n' '#!{HOME}/bin/python3' 'from nova_nested.cmd import launch; launch.agent()' \\
        >$program
    chmod +x $program; ln -sf $program /usr/local/bin/
"""


class Machine:
    def __init__(self, cloud):
        if not Settings.load(cloud.lab).machine:
            pytest.skip("It needs a lab with --machine: run 'tox -e machine'.")
        self.cloud = cloud

    def sh(self, script, **options):
        return self.cloud.on(layout.MACHINE, "sh", "-ec", script, **options)

    def contents(self):
        """What the agent and its servers could leave behind."""
        return set(self.cloud.on(layout.MACHINE, "sh", feed=f"{_CONTENTS}\ntrue").splitlines())

    def leave(self):
        self.sh("nova-nested-agent leave --force", ok=None)

    def start(self, make, zone, **fields):
        return self.active(make.request_server(zone, **fields))

    def active(self, requested):
        server = self.cloud.settled(requested, seconds=SECONDS)
        assert server.status == "ACTIVE", server.fault
        return server

    def says(self, server, text):
        until(lambda: text in self.cloud.console(server) or self._has_failed(server), SECONDS)
        return self.cloud.console_with(server, text, 0)

    def serves(self, server, address):
        nets = networks.Networks(harness.Maker(self.cloud, None))
        until(lambda: nets.fetch(None, address) == server.name, SECONDS)

    def process_of(self, server):
        return self.sh(f"cat {harness.process_file(server)}")

    def cgroup(self, server, file):
        """A file of the server's scope, out of its guest's reach. One with lines is a dict."""
        text = self.sh(f"cat /sys/fs/cgroup/machine.slice/nova-nested-{server.id}.scope/{file}")
        is_table = file.endswith((".stat", ".events"))
        return (
            {k: int(v) for k, v in map(str.split, text.splitlines())} if is_table else text.strip()
        )

    def reboot(self):
        ask = "cat /proc/sys/kernel/random/boot_id"
        before = self.sh(ask)
        self.sh("systemctl reboot", ok=None)
        until(lambda: len(now := self.sh(ask, ok=None)) == len(before) and now != before, SECONDS)

    def install_released_agent(self, folder):
        release = Release(self.cloud, folder, WITH_VOLUMES)
        pip = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-compile",
            "--target",
            folder,
        ]
        pip += ["--only-binary=:all:", "--python-version", _PYTHON, *release.requirements("agent")]
        subprocess.run(["nsenter", f"--net={self.cloud.outer_network}", *pip], check=True)
        self.sh("apt-get update -qq")
        subprocess.run(
            **harness.lab_command(
                self.cloud.lab.folder, "on", layout.MACHINE, "--", "sh", "-ec", _INSTALL_RELEASED
            ),
            input=subprocess.check_output(["tar", "-c", "-C", folder, "."]),
            check=True,
        )

    def _has_failed(self, server):
        return self.cloud.server(server).status != "ACTIVE"
