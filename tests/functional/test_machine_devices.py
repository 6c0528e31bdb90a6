"""PCI devices for VMs, on the whole machine with its emulated IOMMU. The lab needs --machine.

The tests share the machine and its servers, and run in their order.
"""

import contextlib
import re
import types

import pytest
from openstack import exceptions

from nova_nested.client import bootstrap
from nova_nested.lab import layout
from nova_nested.lab.whole_machine import CARD, NVME, VIRTUAL_FUNCTION, WITHOUT_RESET
from tests.functional import guests, harness
from tests.functional.harness import until
from tests.functional.machine import HOME, ROOMY, SECONDS, Machine
from tests.functional.test_devices import card_of
from tests.unit import made_up_cards

pytestmark = pytest.mark.slow

CONFIG, UNIT = "/etc/nova-nested/agent.conf", "/etc/systemd/system/virtual-function.service"
# As the machine's owner would: QEMU's NVMe controller hands its queues to a virtual function.
MAKE_VIRTUAL_FUNCTION = f"""\
[Unit]
Before=nova-nested-agent.service
After=systemd-udev-trigger.service

[Service]
Type=oneshot
RemainAfterExit=yes
WorkingDirectory=/sys/bus/pci/devices/{NVME}
ExecStart=sh -c 'until nvme id-ctrl /dev/nvme0 >/dev/null; do sleep 1; done'
ExecStart=nvme virt-mgmt /dev/nvme0 -c 0 -r 1 -a 1 -n 0
ExecStart=nvme virt-mgmt /dev/nvme0 -c 0 -r 0 -a 1 -n 0
ExecStart=sh -ec 'echo 1 >reset; echo 0 >sriov_drivers_autoprobe; echo 1 >sriov_numvfs'
ExecStart=nvme virt-mgmt /dev/nvme0 -c 1 -r 1 -a 8 -n 1
ExecStart=nvme virt-mgmt /dev/nvme0 -c 1 -r 0 -a 8 -n 2
ExecStart=nvme virt-mgmt /dev/nvme0 -c 1 -r 0 -a 9 -n 0
ExecStart=sh -c 'echo 1 >sriov_drivers_autoprobe'
ExecStart=sh -c 'echo {VIRTUAL_FUNCTION} >/sys/bus/pci/drivers_probe'
ExecStop=sh -c 'echo 0 >sriov_numvfs'

[Install]
WantedBy=multi-user.target
"""
OFFERS = {
    "card": f"type = card\npci = {' '.join(CARD)}",
    "vf": f"type = nvme\npci = {VIRTUAL_FUNCTION}\nreset = false",
}
# What a careless owner offers too: the machine's name for each, and why it is refused.
MISTAKES = {
    "boot": ("block/vda", "its disk vda is mounted at /."),
    "swap": ("block/vdb", "its disk vdb is in use, as swap"),
    "uplink": ("class/net/eth0", "its interface eth0 is up"),
    "bridged": ("class/net/eth1", "its interface eth1 is a part of br-"),
    "physical": (f"bus/pci/devices/{NVME}", "has virtual functions"),
    "unresettable": (f"bus/pci/devices/{WITHOUT_RESET}", "cannot be reset"),
}
USE_CARD = f"python3 -S - <<'END'\n{(harness.HERE / 'pci_guest.py').read_text()}END\necho finished"
USE_DISK = """
    until [ -b /dev/nvme0n1 ]; do sleep 1; done
    echo "read $(dd if=/dev/nvme0n1 iflag=direct count=1 status=none | head -n 1)"
    busybox hostname | dd of=/dev/nvme0n1 oflag=direct conv=sync status=none
    echo finished
"""


@pytest.fixture(scope="module")
def machine(cloud):
    return Machine(cloud)


@pytest.fixture(scope="module")
def site(cloud, machine):
    """A zone, and the machine as its host. What is made with `make` lasts for all the tests."""
    with contextlib.ExitStack() as cleanup:
        make = harness.Maker(cloud, cleanup)
        cleanup.callback(machine.sh, f"systemctl disable --now {UNIT.rpartition('/')[2]}", ok=None)
        machine.sh(f"cat >{UNIT}; systemctl enable --now {UNIT}", feed=MAKE_VIRTUAL_FUNCTION)
        until(lambda: drivers(machine, VIRTUAL_FUNCTION) == ["nvme"], SECONDS)
        mistakes = {name: address_of(machine, path) for name, (path, _) in MISTAKES.items()}
        offers = OFFERS | {name: f"type = mistake\npci = {at}" for name, at in mistakes.items()}
        sections = "".join(f"[device.{name}]\n{text}\n" for name, text in offers.items())
        sections += made_up_cards.OFFER.replace("type = gpu", "type = cdi")
        cleanup.callback(machine.sh, f"rm {CONFIG}; {made_up_cards.REMOVE}")
        # Their hook and their nodes are in /run, where Debian allows neither.
        machine.sh(f"mount -o remount,exec,dev /run; {made_up_cards.INSTALL}")
        machine.sh(f"rm -rf {HOME}; mkdir -p /etc/nova-nested; cat >{CONFIG}", feed=sections)
        cleanup.callback(machine.leave)
        for each in ("card", "nvme", "cdi"):
            lift_limit(make, class_of(each))
        host = make.host(zone := make.zone(), **ROOMY)
        machine.sh(bootstrap.command(host))
        cloud.host_with(host, "READY", seconds=SECONDS)
        until(lambda: free(cloud, host).get("card"), SECONDS)
        yield types.SimpleNamespace(make=make, zone=zone, host=host, mistakes=mistakes)


@pytest.fixture(scope="module")
def request_vm(site):
    def request(device, script, image="debian-vm"):
        flavor = site.make.flavor({f"resources:{class_of(device)}": "1"}, ram=256, disk=2)
        return site.make.request_server(
            site.zone, image=image, flavor=flavor, script=script, networks="none"
        )

    return request


@pytest.fixture(scope="module")
def first(machine, request_vm):
    return machine.active(request_vm("card", USE_CARD))


def class_of(device):
    return f"CUSTOM_NESTED_DEVICE_{device.upper()}"


def lift_limit(make, resource_class):
    """With no limit for a class, Nova 33 refuses every server that asks for it."""
    keystone = make.cloud.admin.identity
    limit = keystone.create_registered_limit(
        service_id=next(keystone.services(type="compute")).id,
        region_id=layout.REGION,
        resource_name=f"class:{resource_class}",
        default_limit=-1,
    )
    make.cleanup.callback(keystone.delete_registered_limit, limit)


def address_of(machine, path):
    return re.findall(r"0000:\w\w:\w\w\.\d", machine.sh(f"readlink -f /sys/{path}"))[-1]


def drivers(machine, *addresses):
    links = (f"echo $(readlink /sys/bus/pci/devices/{each}/driver)" for each in addresses)
    return [each.rpartition("/")[2] for each in machine.sh("; ".join(links)).splitlines()]


def free(cloud, host):
    return {each["type"]: each["free"] for each in cloud.host(host).devices or ()}


def test_the_offered_devices_are_bound_and_what_the_host_needs_is_refused(cloud, machine, site):
    listed = " ".join(machine.sh("nova-nested-agent devices", ok=None).split())

    assert drivers(machine, *CARD, VIRTUAL_FUNCTION) == ["vfio-pci"] * 3
    assert drivers(machine, *site.mistakes.values()) == [*["virtio-pci"] * 4, "nvme", ""]
    assert [words for _, words in MISTAKES.values() if words not in listed] == [], listed
    assert free(cloud, site.host) == {"card": 1, "nvme": 1, "cdi": 2, "mistake": 0}


def test_a_vm_does_dma_through_a_card(machine, first):
    log = machine.says(first, "finished")

    assert f"DMA returned {first.name}\n" in log
    assert re.findall(r"found \S+ at \S+:(\S+)", log) == ["01.0", "01.1"]
    assert "the register is 1234" in log
    status = machine.sh(f"cat /proc/{machine.process_of(first).split()[0]}/status")
    assert re.search(r"Uid:\s+[1-9].*CapEff:\s+0+\n.*Seccomp:\s+2", status, re.DOTALL)
    assert int(re.search(r"VmLck:\s+(\d+)", status)[1]) > 250 * 1024
    assert set(machine.sh("stat -c %u /dev/vfio/[0-9]*").split()) == {"0"}


def test_that_vm_keeps_the_card_to_itself_and_is_not_suspended(cloud, site, first, request_vm):
    second = cloud.settled(request_vm("card", USE_CARD), seconds=SECONDS)

    assert "no free device" in second.fault["message"]
    with pytest.raises(exceptions.ConflictException, match="Pause it, stop it or shelve it"):
        cloud.owner.compute.suspend_server(first)


def test_a_vm_does_dma_through_a_virtual_function(machine, site, request_vm):
    machine.sh("echo from the host | dd of=/dev/nvme0n1 oflag=direct conv=sync")

    server = machine.active(request_vm("nvme", USE_DISK))

    assert "read from the host\n" in machine.says(server, "finished")
    written = machine.sh("dd if=/dev/nvme0n1 iflag=direct count=1 | head -n 1")
    assert written == f"{server.name}\n"
    site.make.delete_server(server)


def test_the_card_is_reset_after_a_vm_that_was_killed(machine, site, first, request_vm):
    assert "the register is 1234" in machine.says(first, "finished")
    machine.sh(f"kill -KILL {machine.process_of(first).split()[0]}")
    site.make.delete_server(first)

    q35 = guests.small_debian(site.make, hw_machine_type="q35")
    site.successor = machine.active(request_vm("card", USE_CARD, q35))

    log = machine.says(site.successor, "finished")
    assert "the register was 0\n" in log
    assert f"DMA returned {site.successor.name}\n" in log


def test_cgroups_v2_let_a_container_open_only_its_own_device(cloud, machine, site):
    flavor = site.make.flavor({f"resources:{class_of('cdi')}": "1"})
    config = "command: [sleep, '9999']"

    server = machine.start(site.make, site.zone, flavor=flavor, config=config, networks="none")
    machine.sh("systemctl daemon-reload")

    expected = [made_up_cards.DENIED] * 2
    expected[card_of(cloud, server)] = made_up_cards.ALLOWED
    assert machine.sh(made_up_cards.opening_ports(server.id)).splitlines() == expected
    site.make.delete_server(server)


def test_after_the_hosts_reboot_the_vm_has_its_card_again(cloud, machine, site):
    machine.reboot()

    until(lambda: cloud.host(site.host).status == "READY" and boots(cloud, site) == 2, SECONDS)
    assert cloud.console(site.successor).count(f"DMA returned {site.successor.name}\n") == 2
    assert drivers(machine, *CARD, VIRTUAL_FUNCTION) == ["vfio-pci"] * 3
    assert drivers(machine, *site.mistakes.values()) == [*["virtio-pci"] * 4, "nvme", ""]
    assert (free(cloud, site.host)["card"], free(cloud, site.host)["nvme"]) == (0, 1)


def boots(cloud, site):
    with contextlib.suppress(exceptions.HttpException):
        return cloud.console(site.successor).count("finished")
    return None


def test_leave_gives_the_devices_back(machine, site):
    machine.sh("nova-nested-agent leave --force")

    assert drivers(machine, *CARD, VIRTUAL_FUNCTION) == ["", "", "nvme"]
    assert "vfio" not in machine.sh("cat /sys/bus/pci/devices/*/driver_override")
    assert machine.sh("find /var/lib/nova-nested-agent ! -type d") == ""
