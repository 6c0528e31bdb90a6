"""The pages on devices for containers, with a made-up card in place of the GPU."""

import pytest

from tests import pages
from tests.functional.harness import unique, until
from tests.functional.test_devices import await_free, card_of, offering_cards
from tests.unit import made_up_cards as cards

pytestmark = pytest.mark.slow

GPU, CARD = "nvidia.com/gpu=GPU-5c89852c-d268-c3f3-1b07-005d5ae1dc3f", "example.com/card=0"
# The test host has no NVIDIA tools, and no systemd: the test restarts its agent.
STAND_INS = "nvidia-smi() { :; }; nvidia-ctk() { :; }; systemctl() { :; }"


def test_offering_a_device_using_it_and_losing_it(cloud, make, read, monkeypatch):
    compute = cloud.admin.compute
    make.unlimited_gpus()
    host, flavor = make.host(zone := make.zone(), "host-1"), make.flavor()
    values = {GPU: CARD, "edge": zone.name, "edge-1": host.name, "trainer": unique("trainer")}
    make.cleanup.callback(cloud.on, "host-1", "sh", "-ec", cards.REMOVE)
    cloud.on("host-1", "sh", "-ec", cards.INSTALL)

    reader = read("tenants/devices", values=values, functions=STAND_INS)
    reader.follow("Prepare a GPU")
    assert f"cdi = {CARD}" in reader.follow_next("Offer the device")
    monkeypatch.setattr(cards, "OFFER", pages.example("tenants/devices", "ini").replace(GPU, CARD))
    make.cleanup.enter_context(offering_cards(cloud, "host-1"))
    await_free(cloud, host, 1)
    cloud.host_with(host, "READY")
    reader.follow()
    reader.finish()

    values |= {"edge-8944b357": zone.availability_zone, "m1.small": flavor, "private": "lab"}
    values |= {"debian-app": "busybox", "nvidia-smi": "ls /dev/card0"}
    reader = read("tenants/using-devices", values=values)
    reader.follow("See which devices a zone has", "Make a flavor with a device")
    make.cleanup.callback(compute.delete_flavor, compute.find_flavor(f"nested.{flavor}.1xgpu"))

    @make.cleanup.callback
    def remove_trainer():
        if found := cloud.owner.compute.find_server(values["trainer"]):
            make.delete_server(found)

    reader.follow()
    assert card_of(cloud, cloud.owner.compute.find_server(values["trainer"])) == 0
    reader.finish()

    second = make.server(zone, flavor=f"nested.{flavor}.1xgpu")
    reader = read("troubleshooting/devices", values=values | {"second": second.name})
    reader.follow("A server with a device is not created")
    cloud.on("host-1", "rm", f"{cards.FOLDER}/card0")
    until(lambda: "DevicesMissing" in str(cloud.host(host).conditions))
    assert "Plug the device in, or load its driver" in reader.follow()
    reader.finish()
