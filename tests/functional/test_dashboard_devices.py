"""The dashboard shows the devices of a host and of its zone."""

import pytest

from nova_nested.protocol import messages
from nova_nested.protocol.devices import Device
from tests.functional.browser import HOSTS, ZONES
from tests.functional.hostile import rogue as rogues

pytestmark = pytest.mark.slow


def test_a_host_and_its_zone_show_which_devices_are_free_and_missing(cloud, make, log_in):
    zone = make.zone()
    host = rogues.Rogue(cloud, make.host(zone))
    host.capabilities += (messages.Capability.DEVICES,)
    host.devices = tuple(
        Device(f"gpu{number}", "gpu", "vm", "nvidia-a100", problem)
        for number, problem in enumerate((None, None, "It fell off the bus."))
    )
    make.cleanup.callback(host.disconnect)
    rogues.run(host.join())
    host.connect()
    cloud.host_with(host.host, "READY", "DevicesMissing")
    owner = log_in("owner")

    for page in (f"{ZONES}{zone.id}/", f"{HOSTS}{host.host.id}/"):
        owner.open(page)
        for words in ("nvidia-a100 for VMs", "0 of 3", "(2 free)", "1 missing"):
            owner.sees(words)
    owner.sees("It fell off the bus.")
