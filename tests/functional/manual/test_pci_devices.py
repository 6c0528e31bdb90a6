"""The page on PCI devices, with emulated ones. The lab needs --machine."""

import pytest

from nova_nested.client import bootstrap
from nova_nested.lab import layout
from nova_nested.lab.whole_machine import CARD, NVME, VIRTUAL_FUNCTION
from tests import pages
from tests.functional.harness import until
from tests.functional.machine import HOME, ROOMY, SECONDS, Machine
from tests.functional.manual.reader import on_machine

pytestmark = pytest.mark.slow

CONFIG, CONTROLLER = "/etc/nova-nested/agent.conf", f"/sys/bus/pci/devices/{NVME}"


def test_offering_a_card_and_making_virtual_functions(cloud, make, read):
    machine = Machine(cloud)
    machine.sh(f"rm -rf {HOME}")
    make.cleanup.callback(machine.sh, f"rm -f {CONFIG}")
    make.cleanup.callback(machine.leave)
    host = make.host(make.zone(), **ROOMY)
    machine.sh(bootstrap.command(host))
    cloud.host_with(host, "READY", seconds=SECONDS)
    reader = read(
        "tenants/pci-devices",
        {"#": on_machine(cloud.lab, layout.MACHINE)},
        values={"edge-1": host.name, "0000:3b:00.0": NVME, "4": 1},
    )

    assert "PCI devices for VMs" not in reader.follow_next("Offer a card")
    section = pages.example("tenants/pci-devices", "ini")
    section = section.replace("0000:41:00.0 0000:41:00.1", " ".join(CARD))
    machine.sh(f"mkdir -p /etc/nova-nested; cat >>{CONFIG}", feed=section)
    reader.follow_next("Offer a card")
    reader.follow_next("Offer a card")
    until(lambda: [each["free"] for each in cloud.host(host).devices or ()] == [1], SECONDS)
    reader.follow("Offer a card")

    # The controller has given its virtual function no queues, so no driver must take that.
    machine.sh(f"echo 0 >{CONTROLLER}/sriov_drivers_autoprobe")
    undo = f"cd {CONTROLLER}; echo 0 >sriov_numvfs; echo 1 >sriov_drivers_autoprobe"
    make.cleanup.callback(machine.sh, undo)
    assert VIRTUAL_FUNCTION in reader.follow("Offer virtual functions")
    reader.finish()
