"""What a VM's image and flavor ask for. The lab needs --nested."""

import re
import struct
import subprocess

import pytest
from openstack import exceptions
from websockets.sync import client

from tests.functional import cloud_image, guests, live
from tests.functional.harness import is_gone, unique, until
from tests.functional.networks import address

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("hosts")]

BOOT_SECONDS = 900
VARIABLES = "/sys/firmware/efi/efivars"


@pytest.fixture(scope="module")
def hosts(make_for_module, zone):
    return [make_for_module.host(zone, each) for each in ("host-1", "host-2")]


@pytest.fixture
def tiny(make, zone, tmp_path):
    make.with_ports = False

    def made(specs=None, **properties):
        image = make.image(guests.tiny_disk(tmp_path / "disk"), **properties)
        networks = [{"uuid": make.cloud.network.id}] if "hw_vif_model" in properties else "none"
        return make.server(zone, image=image, flavor=make.flavor(specs, ram=128), networks=networks)

    return made


def command_line(cloud, server):
    return cloud.on(cloud.machine_of(server), "pgrep", "-af", f"qemu-system.*{server.id}")


@pytest.mark.parametrize(
    ("machine", "bus", "scsi", "nic", "video"),
    [
        ("pc", "ide", None, "e1000", "cirrus"),
        ("pc", "sata", None, "rtl8139", "bochs"),
        ("q35", "sata", None, "e1000e", "virtio"),
        ("pc", "usb", None, "ne2k_pci", "qxl"),
        ("q35", "scsi", None, "vmxnet3", "none"),
        ("pc", "scsi", "lsilogic", "pcnet", "vmvga"),
        ("pc-i440fx-6.2", "scsi", "lsisas1068", "virtio", "vga"),
        ("pc", "scsi", "lsisas1078", "virtio", "vga"),
        ("pc-q35-6.0", "scsi", "vmpvscsi", "virtio", "vga"),
    ],
)
def test_a_disk_boots_on_each_bus_beside_each_model(cloud, tiny, machine, bus, scsi, nic, video):
    models = {"hw_vif_model": nic, "hw_video_model": video, "hw_scsi_model": scsi or "virtio-scsi"}

    server = tiny(hw_machine_type=machine, hw_disk_bus=bus, os_type="windows", **models)

    assert server.status == "ACTIVE", server.fault
    cloud.console_with(server, "booted from the disk")
    line = command_line(cloud, server)
    assert f'"driver": "{nic}' in line
    assert "virtio-blk" not in line
    assert "base=localtime" in line


@pytest.mark.in_ci
def test_uefi_firmware_runs_and_shows_its_screen_through_novas_proxy(cloud, tiny, hosts):
    server = tiny(hw_firmware_type="uefi")
    traits = cloud.placement(f"/resource_providers/{hosts[0].id}/traits")["traits"]
    assert {"COMPUTE_SECURITY_UEFI_SECURE_BOOT", "COMPUTE_STORAGE_BUS_SATA"} <= set(traits)

    with guests.novnc_proxy(cloud):
        assert "booted from the disk" not in cloud.console_with(server, "BdsDxe", BOOT_SECONDS)
        url = cloud.owner.compute.create_server_remote_console(server, protocol="vnc", type="novnc")
        token = re.search(r"token%3D([\w-]+)", url.url)[1]
        pixels = screen(f"ws://127.0.0.1:6080/?token={token}")

    assert len(set(pixels)) > 1


def screen(url):
    with client.connect(url, subprotocols=["binary"], proxy=None, max_size=None) as vnc:
        pending = bytearray()

        def read(count):
            while len(pending) < count:
                pending.extend(vnc.recv(60))
            taken, pending[:count] = bytes(pending[:count]), b""
            return taken

        vnc.send(read(12))
        assert read(2) == b"\1\1"
        vnc.send(b"\1")
        assert read(4) == bytes(4)
        vnc.send(b"\1")
        width, height, bits, name = struct.unpack(">HHB15xI", read(24))
        read(name)
        vnc.send(struct.pack(">BBHHHH", 3, 0, 0, 0, width, height))
        *_, width, height, encoding = struct.unpack(">BxHHHHHi", read(16))
        assert encoding == 0
        return read(width * height * bits // 8)


def test_a_vm_with_a_tpm_starts(cloud, tiny):
    server = tiny({"hw:tpm_version": "2.0", "hw:tpm_secret_security": "host"})

    cloud.console_with(server, "booted from the disk", BOOT_SECONDS)
    assert (cloud.state(cloud.machine_of(server)) / "servers" / server.id / "tpm").stat().st_size


def test_a_container_has_no_graphical_console(cloud, make, zone):
    with pytest.raises(exceptions.BadRequestException, match="Unavailable console type"):
        cloud.owner.compute.create_server_remote_console(
            make.running(zone), protocol="vnc", type="novnc"
        )


@pytest.mark.parametrize(
    ("specs", "properties", "says"),
    [
        ({}, {"hw_disk_bus": "xen"}, "have no such bus"),
        ({}, {"hw_vif_model": "spapr-vlan"}, "The host has no nic spapr-vlan"),
        ({}, {"hw_machine_type": "pc-q35-99.9"}, "The host has no machine pc-q35-99.9"),
        ({}, {"hw_machine_type": "pc,dumpdtb=/x"}, "hardware that is not valid"),
        ({}, {"hw_machine_type": "q35", "hw_disk_bus": "ide"}, "A q35 has no IDE bus"),
        ({}, {"os_secure_boot": "required"}, "Secure boot needs UEFI"),
        ({"hw:mem_page_size": "large"}, {}, "without hw_mem_page_size=large"),
    ],
    ids=range(7),
)
def test_what_cannot_be_honoured_is_refused_with_the_reason(tiny, specs, properties, says):
    assert says in tiny(specs, **properties).fault["message"]


def test_an_iso_boots_beside_an_empty_disk_and_stays_through_moves(cloud, make, zone, tmp_path):
    (tmp_path / "cd").mkdir()
    (tmp_path / "cd/boot").write_bytes((guests.BOOT_SECTOR + b"from the CD\n").ljust(2048, b"\0"))
    making = ["genisoimage", "-quiet", "-b", "boot", "-no-emul-boot", "-o", tmp_path / "iso"]
    subprocess.run([*making, tmp_path / "cd"], check=True)
    server = make.running(zone, image=make.image(tmp_path / "iso", "iso", os_shutdown_timeout="0"))
    cloud.console_with(server, "from the CD")

    live.migrate(cloud, server)
    cloud.owner.compute.reboot_server(server, "HARD")
    cloud.settled(server, "ACTIVE")
    cloud.console_with(server, "from the CD")
    live.migrate_cold(cloud, server)

    cloud.console_with(server, "from the CD")


def test_a_q35_has_its_topology_takes_a_port_and_resumes_on_its_machine_type(cloud, make, zone):
    image = guests.small_debian(
        make, hw_machine_type="q35", hw_cpu_threads="2", hw_watchdog_action="reset"
    )
    script = f"""
        cd /sys/devices/system/cpu; echo siblings $(cat cpu0/topology/thread_siblings_list)
        grep -q 0x25ab /sys/bus/pci/devices/*/device && echo has a watchdog
        cat /sys/class/dmi/id/product_version
        (until [ -e /sys/class/net/eth1 ]; do sleep 1; done; echo has eth1) &
        {guests.TICK}
    """
    flavor = make.flavor(vcpus=2, ram=256, disk=2)
    server = make.running(zone, image=image, flavor=flavor, script=script)
    log = cloud.console_with(server, "tick 1", BOOT_SECONDS)
    assert re.search(r"siblings 0-1\nhas a watchdog\npc-q35-\d", log)

    cloud.owner.compute.create_server_interface(server, net_id=cloud.network.id)
    cloud.console_with(server, "has eth1")
    live.migrate(cloud, server)
    cloud.owner.compute.suspend_server(server)
    cloud.settled(server, "SUSPENDED")
    ticks = cloud.console(server).count("tick")
    cloud.owner.compute.resume_server(server)

    until(lambda: cloud.console(server).count("tick") > ticks + 2)
    assert "is up on Linux" not in cloud.console(server)


def test_a_vm_keeps_its_machine_type_when_the_usual_one_changes(cloud, tiny):
    server = tiny(os_shutdown_timeout="0")
    cloud.owner.compute.stop_server(server)
    cloud.settled(server, "SHUTOFF", 180)
    # As if an older QEMU had first started it.
    live.pretend_platform(cloud, server, machine="pc-i440fx-5.2")

    cloud.owner.compute.start_server(server)
    cloud.settled(server, "ACTIVE")
    live.migrate(cloud, server)

    assert "-machine pc-i440fx-5.2 " in command_line(cloud, server)


def test_a_zone_names_a_cpu_model_that_all_its_hosts_have(cloud, make, zone, tiny):
    def set_model(*options, ok=True):
        return cloud.openstack("owner", "nested", "zone", "set", *options, zone.name, ok=ok)

    refused = set_model("--cpu-model=Z80", ok=False)
    assert re.search("cannot run the CPU model Z80.* hosts have: .*Westmere", refused)
    make.cleanup.callback(set_model, "--no-cpu-model")
    set_model("--cpu-model", "Westmere")

    until(lambda: "-cpu Westmere," in command_line(cloud, tiny()))


def test_the_flavors_quotas_hold_the_guest_back(cloud, make, zone):
    """A slow machine can only make these take longer."""
    specs = {"quota:disk_write_bytes_sec": "1000000", "quota:cpu_quota": "90000"}
    specs |= {f"quota:vif_{way}_average": "200" for way in ("inbound", "outbound")}
    script = """
        began=$(date +%s); dd if=/dev/zero of=/big bs=64k count=128 oflag=direct 2>/dev/null
        echo "wrote for $(($(date +%s) - began)) s"
        began=$(date +%s); head -c 2000000 /dev/zero | busybox nc -l -p 81 >/dev/null
        echo "sent for $(($(date +%s) - began)) s"
        busybox nc -l -p 82 -e sh -c 'b=$(date +%s); head -c 2000000 >/x; echo $(($(date +%s)-b))'
    """
    flavor = make.flavor(specs, ram=256, disk=2)
    server = make.running(
        zone, image="debian-vm", flavor=flavor, script=script, **live.reachable(make)
    )
    assert int(re.search(r"wrote for (\d+)", cloud.console_with(server, " s\n", 300))[1]) >= 6

    cloud.on(cloud.machine_of(server), "nft", "flush", "ruleset")
    until(lambda: server.id in cloud.on(cloud.machine_of(server), "nft", "list", "tables"))
    with live.connect(server, 81) as sender, sender.makefile("rb") as sent:
        assert len(sent.read(2_000_000)) == 2_000_000
    assert int(re.search(r"sent for (\d+)", cloud.console_with(server, "sent for"))[1]) >= 6
    with live.connect(server, 82) as receiver:
        receiver.sendall(bytes(2_000_000))
        assert int(receiver.recv(100)) >= 6
    machine, group = cloud.machine_of(server), f"nova-nested-{server.id}"
    limit = f"cd /sys/fs/cgroup; cat {group}/cpu.max || cat cpu/{group}/cpu.cfs_quota_us"
    assert cloud.on(machine, "sh", "-c", limit).startswith("90000")
    make.delete_server(server)
    assert group not in cloud.on(machine, "sh", "-c", "nft list tables; ls -R /sys/fs/cgroup")


class Debian:
    """As clouds get it: a whole disk, with GRUB and cloud-init. It takes minutes to build."""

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
def test_a_cloud_image_boots_takes_its_key_and_grows_its_disk(make, zone, tmp_path, firmware):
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

    assert debian.run(f"cat {own} | tail -c +5; tpm2_nvread -s 10 1") == "in the flashin the TPM"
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
