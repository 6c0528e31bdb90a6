"""Debian as clouds get it: a whole disk, with GRUB and cloud-init. It takes minutes to build."""

import subprocess

import pytest
from openstack import exceptions

from tests.functional import cloud_image, live
from tests.functional.harness import is_gone, unique, until
from tests.functional.networks import address

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("hosts")]

BOOT_SECONDS = 900
VARIABLES = "/sys/firmware/efi/efivars"


@pytest.fixture(scope="module")
def hosts(make_for_module, zone):
    return [make_for_module.host(zone, each) for each in ("host-1", "host-2")]


class Debian:
    def __init__(self, make, zone, folder, specs=None, **properties):
        self._key, cloud = folder / "key", make.cloud
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self._key], check=True)
        public = self._key.with_suffix(".pub").read_text()
        pair = cloud.owner.compute.create_keypair(name=unique("key"), public_key=public)
        make.cleanup.callback(cloud.owner.compute.delete_keypair, pair)
        image = make.image(cloud_image.build(cloud), "qcow2", **properties)
        flavor = make.flavor(specs, ram=768, disk=4)
        self.server = make.running(
            zone, image=image, flavor=flavor, key_name=pair.name, **live.reachable(make)
        )
        self.wait()

    def wait(self):
        until(lambda: self._ssh("true").returncode == 0, BOOT_SECONDS)

    def run(self, script):
        done = self._ssh(script)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def _ssh(self, script):
        options = ("StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "BatchMode=yes")
        login = ("-F", "none", "-i", self._key, f"debian@{address(self.server)}", "sudo sh -e")
        words = ["ssh", *(f"-o{each}" for each in (*options, "ConnectTimeout=30")), *login]
        return subprocess.run(words, input=script, capture_output=True, text=True)


@pytest.mark.parametrize("firmware", ["bios", "uefi"])
def test_it_boots_takes_its_key_and_grows_its_disk(make, zone, tmp_path, firmware):
    debian = Debian(make, zone, tmp_path, hw_firmware_type=firmware)

    said = debian.run("hostname; df -BG --output=size / | tail -1; ls /sys/firmware").split()

    assert said[:2] == [debian.server.name, "4G"]
    assert ("efi" in said) == (firmware == "uefi")


def test_secure_boots_variables_and_the_tpm_last_through_both_kinds_of_move(
    cloud, make, zone, tmp_path
):
    specs = {"hw:tpm_version": "2.0", "hw:tpm_model": "tpm-crb", "hw:tpm_secret_security": "host"}
    asked = {"hw_firmware_type": "uefi", "os_secure_boot": "required", "hw_disk_bus": "scsi"}
    debian = Debian(make, zone, tmp_path, specs, **asked)
    assert debian.run(f"od -An -j4 -tu1 {VARIABLES}/SecureBoot-*").split() == ["1"]
    own = f"{VARIABLES}/Kept-{debian.server.id}"
    debian.run(f"printf '\\7\\0\\0\\0in the flash' >{own}; tpm2_nvdefine -s 10 1")
    debian.run("printf 'in the TPM' | tpm2_nvwrite -i - 1")

    live.migrate(cloud, debian.server)
    assert debian.run("tpm2_nvread -s 10 1") == "in the TPM"
    live.migrate_cold(cloud, debian.server)
    debian.wait()

    assert debian.run(f"tail -c +5 {own}; tpm2_nvread -s 10 1") == "in the flashin the TPM"
    make.delete_server(debian.server)
    assert cloud.run("exec", "--", "pgrep", "swtpm", ok=None) == ""


def test_the_guest_agent_changes_the_password_and_quiesces_a_snapshot(cloud, make, zone, tmp_path):
    asked = {"hw_qemu_guest_agent": "yes", "os_require_quiesce": "yes", "hw_disk_bus": "sata"}
    debian, compute = Debian(make, zone, tmp_path, **asked), cloud.owner.compute
    server, password = debian.server, 'it\'s "ü" $HOME'

    def snapshot():
        body = {"createImage": {"name": unique("copy")}}
        made = compute.post(f"/servers/{server.id}/action", json=body, microversion="2.45")
        make.cleanup.callback(cloud.owner.image.delete_image, image := made.json()["image_id"])
        cloud.settled(server, seconds=600)
        return not is_gone(cloud.owner.image.get_image, image)

    debian.run("systemctl start qemu-guest-agent")
    compute.change_server_password(server, password)
    stored = "open('/etc/shadow').readline().split(':')[1]"
    check = f"import crypt; s = {stored}; print(crypt.crypt({password!r}, s) == s)"
    assert debian.run(f"python3 -W ignore <<'END'\n{check}\nEND") == "True\n"
    assert snapshot()
    assert "guest-fsfreeze called" in debian.run("touch /thawed; journalctl -u qemu-guest-agent")

    debian.run("systemctl stop qemu-guest-agent")
    assert not snapshot()
    assert "Run qemu-guest-agent in the guest" in cloud.errors(server)
    with pytest.raises(exceptions.ConflictException):
        compute.change_server_password(server, password)
    assert cloud.settled(server).status == "ACTIVE"
