"""The join command and its script, against a real gateway, on a machine of fake programs."""

import dataclasses
import hashlib
import shutil
import subprocess
import types

import pytest

from nova_nested.cmd.agent_package import build, formats
from nova_nested.common import agent_packages, join_script
from tests.functional import proxies
from tests.unit import gateways

VERSION = "1.2.post3+gabc"
REAL = (
    *("cat", "curl", "grep", "gzip", "ln", "mkdir", "mktemp", "mv", "rm", "rmdir", "sed", "seq"),
    *("readlink", "sh", "sha256sum", "tail", "tar", "tee", "tr"),
)
FAKES = {
    "id": "echo 0",
    "uname": "echo x86_64",
    "sleep": "",
    "sync": "",
    "dpkg-query": "exit 1",
    "apt-cache": 'for each; do [ "$each" = umoci ] || echo "Package: $each"; done',
    "apt-get": 'echo "apt-get $*"',
}
AGENT = """#!/bin/sh
case $* in
    activate) ln -sf "$0" "${PATH%%:*}" ;;
    join*) echo "$* with $(cat)" ;;
esac
"""


@pytest.fixture(scope="module")
def gateway():
    with gateways.running() as running:
        yield running


class Machine:
    def __init__(self, folder, gateway, monkeypatch):
        self.bin, self.home, self.tmp = folder / "bin", folder / "opt", folder / "tmp"
        self._tree, self._gateway = folder / "tree", gateway
        for each in (self.bin, self.tmp, self._tree / "bin"):
            each.mkdir(parents=True)
        for name in REAL:
            (self.bin / name).symlink_to(shutil.which(name))
        self.has(**FAKES)
        template = join_script._template().replace("/opt/nova-nested", str(self.home))
        template = template.replace(":/usr/local/bin:/usr/sbin:/sbin", "")
        monkeypatch.setattr(join_script, "_template", lambda: template)
        self.publish(AGENT)

    def has(self, **programs):
        """None takes a program away."""
        for name, body in programs.items():
            (self.bin / name).unlink(missing_ok=True)
            if body is not None:
                (self.bin / name).write_text(f"#!/bin/sh\n{body}\n")
                (self.bin / name).chmod(0o755)

    def publish(self, agent, version=VERSION):
        folder = self._gateway.packages
        (self._tree / "bin/nova-nested-agent").write_text(agent)
        (self._tree / "bin/nova-nested-agent").chmod(0o755)
        built = [formats.archive(self._tree, version, each, folder) for each in build.ARCHITECTURES]
        build.publish(built, folder)
        self.archive = folder / built[0].file
        url = f"wss://127.0.0.1:{self._gateway.port}"
        join = types.SimpleNamespace(package_dir=folder, gateway_url=url, project_gateway_urls={})
        self.download = agent_packages.download(types.SimpleNamespace(join=join), "project")

    def run(self, script, **more):
        environment = {"PATH": str(self.bin), "TMPDIR": str(self.tmp), **more}
        done = subprocess.run(["sh"], input=script, env=environment, capture_output=True, text=True)
        assert not list(self.tmp.iterdir()) and not list(self.home.glob(".*"))
        return done

    def joins(self, allow_upgrades=False, **more):
        done = self.run(join_script.command(self.download, "token", allow_upgrades), **more)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def failure(self):
        done = self.run(join_script.render("token", self.download))
        assert done.returncode == 1
        assert not self.home.exists()
        return join_script.failure_in(done.stderr)


@pytest.fixture
def machine(tmp_path, gateway, monkeypatch):
    return Machine(tmp_path, gateway, monkeypatch)


def installed(shown, manager):
    return set(shown.rpartition(f"{manager} install")[2].splitlines()[0].split())


@pytest.mark.parametrize("fetcher", ["curl", "wget"])
def test_the_command_installs_and_joins_through_a_proxy_and_says_each_step(
    machine, gateway, fetcher
):
    machine.has(curl=None)
    (machine.bin / fetcher).symlink_to(shutil.which(fetcher))

    with proxies.running(("127.0.0.1", gateway.port)) as proxy:
        shown = machine.joins(https_proxy=f"http://{proxy.address}")

    assert len(proxy.asked) == 2
    steps = [each.split()[1] for each in shown.splitlines() if each.startswith("nova-nested:")]
    assert steps == ["Downloading", "Installing", "apt", "Unpacking", "Installed", "Joining"]
    assert shown.endswith("join - with token\n")
    assert [each.name for each in machine.home.iterdir()] == [VERSION]


def test_apt_installs_for_volumes_vms_and_images_but_for_what_it_lacks(machine):
    shown = machine.joins()

    wanted = {"libnbd-bin", "qemu-system-common", "qemu-system-x86", "swtpm", "bzip2", "skopeo"}
    assert wanted < installed(shown, "apt-get")
    assert "apt has no umoci" in shown and "umoci" not in installed(shown, "apt-get")


@pytest.mark.parametrize(("architecture", "has_vms"), [("x86_64", True), ("aarch64", False)])
def test_dnf_is_asked_under_its_own_names(machine, architecture, has_vms):
    machine.has(**{"apt-get": None}, dnf='echo "dnf $*"', uname=f"echo {architecture}")

    shown = machine.joins()

    assert f"{architecture}.tar.gz" in shown
    assert {"iproute-tc", "nbdfuse", "qemu-img"} < installed(shown, "dnf")
    assert ("qemu-kvm-core" in installed(shown, "dnf")) == has_vms


def test_packages_can_be_left_to_the_owner(machine):
    done = machine.run(f"{join_script.command(machine.download, 'token')} --skip-packages")

    assert "with token" in done.stdout and "apt-get" not in done.stdout


def test_apts_lock_is_waited_for(machine):
    first = machine.bin / "first"
    locked = f"[ -e {first} ] || {{ : >{first}; echo Could not get lock; exit 100; }}"
    machine.has(**{"apt-get": locked})

    assert "Could not get lock" in machine.joins()


def test_the_script_installs_curl_on_a_machine_that_cannot_download(machine):
    link = f"ln -s {shutil.which('curl')} {machine.bin}"
    machine.has(curl=None, **{"apt-get": f'case $* in *" curl") {link} ;; esac'})

    assert "with token" in machine.run(join_script.render("token", machine.download)).stdout


def test_a_user_is_made_root_with_sudo_and_the_token_is_no_argument(machine):
    machine.has(id="echo ${ID:-1000}", sudo='echo "sudo $*"; ID=0 exec "$@"')

    _, asked, *_, joined = machine.joins().splitlines()

    assert asked.startswith("sudo sh") and "token" not in asked
    assert joined == "join - with token"


def test_with_no_token_it_upgrades_and_with_one_it_keeps_the_agent(machine):
    machine.joins()
    machine.publish(AGENT, "2.0")

    assert "Downloading" not in machine.joins()
    shown = machine.run(join_script.command(machine.download, None)).stdout

    assert "Joining" not in shown
    assert (machine.bin / "nova-nested-agent").resolve().is_relative_to(machine.home / "2.0")


def test_upgrades_are_allowed_only_when_asked_and_of_an_agent_that_can(machine):
    assert machine.joins(allow_upgrades=True).endswith("join --allow-upgrades - with token\n")

    refusal = "echo error: unrecognized arguments: --allow-upgrades >&2; exit 2"
    old = f'[ "$2" != --allow-upgrades ] || {{ {refusal}; }}; echo "$*"'
    machine.has(**{"nova-nested-agent": old})
    assert machine.joins(allow_upgrades=True).endswith("from the cloud.\njoin -\n")


def test_an_installer_with_another_digest_is_not_run(machine):
    other = dataclasses.replace(machine.download, installer_sha256=hashlib.sha256().hexdigest())

    done = machine.run(join_script.command(other, "token"))

    assert done.returncode and "did NOT match" in done.stderr
    assert "nova-nested:" not in done.stdout


def test_a_bad_download_leaves_nothing_and_installs_nothing(machine):
    machine.has(**{"apt-get": "exit 1"})
    machine.archive.write_bytes(machine.archive.read_bytes()[:-1])
    assert "is not the file that this command is for" in machine.failure()

    machine.archive.unlink()
    assert "The gateway has no nova-nested-agent-" in machine.failure()

    machine.has(curl="echo Connection refused; exit 7")
    assert "Connection refused Check that this machine may connect" in machine.failure()


@pytest.mark.parametrize(
    ("programs", "words"),
    [
        ({"id": "echo 1000"}, "needs root"),
        ({"uname": "echo riscv64"}, "serves no agent for riscv64"),
        ({"apt-get": "echo E: No space; exit 100"}, "apt-get failed: E: No space"),
        ({"apt-get": None, "curl": None}, "neither curl nor wget"),
        ({"tar": "echo No space; exit 2"}, "Cannot unpack the agent: No space"),
        ({"nova-nested-agent": "echo It cannot.; echo Do this. >&2; exit 1"}, "cannot. Do this."),
    ],
)
def test_a_failure_is_said_in_one_line(machine, programs, words):
    machine.has(**programs)

    assert words in machine.failure()


def test_an_agent_that_does_not_start_here_is_not_installed(machine):
    machine.publish("#!/bin/sh\necho GLIBC_2.28 not found; exit 1")

    assert "does not start on this machine: GLIBC_2.28 not found" in machine.failure()

    machine.publish('#!/bin/sh\n[ "$1" = --version ] || { echo Rolled back.; exit 1; }')
    assert machine.failure() == "Rolled back."


def test_a_cloud_without_a_package_names_the_operators_command(machine):
    machine.download = None

    assert "nova-nested-manage agent build" in machine.failure()
    assert join_script.command(None, "token") == "sudo nova-nested-agent join token"
