"""A flavor asks for devices, and each server gets its own, or the reason why it cannot."""

import pytest

from nova_nested.protocol import messages
from nova_nested.protocol.devices import Device
from tests.inprocess import devices, test_members, test_placing, vms
from tests.inprocess.devices import A100, add_flavor, fault, of, used
from tests.inprocess.test_live_migration import LIVE
from tests.inprocess.test_monitoring import OTHER
from tests.inprocess.users import NEW

gpus = devices.gpus


def test_servers_get_distinct_devices_until_the_fault_says_that_none_is_free(gpus):
    world = gpus
    second, third = world.server(flavorRef="a100"), world.server(flavorRef="gpu")
    assert {*of(world, world.resident), *of(world, second)} == {"gpu0", "gpu1"}
    assert (world.host_of(third), used(world)) == (world.second, [2, 1])

    assert "The zone has no free device for the server: it needs 1 gpu." in fault(world, "gpu")

    assert of(world, world.server()) == ()
    freed = of(world, second)
    devices.delete(world, second)
    assert of(world, world.server(flavorRef="gpu")) == freed


def test_a_fault_tells_a_device_that_is_in_use_from_one_that_no_host_has(gpus):
    world = gpus
    h100 = {"resources:PGPU": "1", "trait:CUSTOM_NESTED_DEVICE_GPU_H100": "required"}
    serial = {"resources:CUSTOM_NESTED_DEVICE_SERIAL": "1"}

    assert "no free device for the server: it needs 2 gpu." in fault(world, "two-gpus")
    said = fault(world, add_flavor(world, "h100", h100))
    assert "No host of the zone offers 1 gpu (gpu-h100) to containers" in said
    assert "offers 1 serial to" in fault(world, add_flavor(world, "serial", serial))
    named = test_placing.on(world, world.second.id, flavorRef="a100")
    assert "The named host has no free device" in world.show(named)["fault"]["message"]


@pytest.mark.slow
def test_a_flavor_may_ask_in_named_groups_for_several_types_and_forbid_a_model(gpus):
    world = gpus
    world.second.offer(gpu0="gpu:t4", tty="serial")
    world.converge()
    specs = {"resources1:PGPU": "1", "resources:CUSTOM_NESTED_DEVICE_SERIAL": "1"}
    specs["trait:CUSTOM_NESTED_DEVICE_GPU_UNHEARD_OF"] = "forbidden"

    server = world.server(flavorRef=add_flavor(world, "both", specs))

    assert of(world, server) == ("gpu0", "tty")


@pytest.mark.parametrize(
    ("extra_specs", "words"),
    [
        ({"pci_passthrough:alias": "gpu:1"}, "Use a flavor with resources:PGPU=1 instead"),
        ({"resources:PGPU": "17"}, "at most 16 devices"),
    ],
)
def test_what_no_host_can_give_is_refused_with_what_to_use(gpus, monkeypatch, extra_specs, words):
    # Nova's API refuses an alias that the operator has not defined.
    alias = {"gpu": ("legacy", [{"vendor_id": "10de", "product_id": "20b0"}])}
    monkeypatch.setattr("nova.pci.request.get_alias_from_config", lambda: alias)

    assert words in fault(gpus, add_flavor(gpus, "odd", extra_specs))


@pytest.mark.parametrize(
    "restarted", ["worker", pytest.param("agent", marks=pytest.mark.slow), "host"]
)
def test_a_claim_outlives_a_restart(gpus, restarted):
    world, before = gpus, of(gpus, gpus.resident)
    if restarted == "worker":
        world.restart()
    else:
        world.first.kill_agent() if restarted == "agent" else world.first.power_off()
        world.first.start_agent()
    world.converge()

    assert devices.fill(world, world.first) == 1
    assert (of(world, world.resident), used(world)) == (before, [2, 0])


@pytest.mark.slow
def test_a_server_keeps_its_device_through_its_life_and_a_rescue_has_none(gpus):
    world, server, before = gpus, gpus.resident, of(gpus, gpus.resident)
    image = {"imageRef": world.services.glance.container}

    for action, arguments in (
        *(("os-stop", None), ("os-start", None), ("pause", None), ("unpause", None)),
        *(("reboot", {"type": "HARD"}), ("rebuild", image), ("rescue", {}), ("unrescue", None)),
    ):
        world.act(server, action, arguments)
        assert (of(world, server), used(world), world.errors(server)) == (before, [1, 0], "")

    assert world.first.asked(messages.RescueServer)[0].spec.devices == ()


@pytest.mark.slow
def test_a_host_that_has_lost_a_record_is_told_the_servers_device_again(gpus):
    world, before = gpus, of(gpus, gpus.resident)
    world.first.power_off()
    (world.first.folder(world.resident) / "server.json").write_text("damaged")
    world.first.start_agent()
    world.converge()

    assert world.first.asked(messages.RestoreRecord)
    assert (of(world, world.resident), used(world)) == (before, [1, 0])


def test_a_vanished_device_is_a_condition_and_its_server_says_why_it_cannot_start(gpus):
    world, server, (lost,) = gpus, gpus.resident, of(gpus, gpus.resident)
    world.first.unplug(lost)
    world.converge()

    told = world.conditions(world.first)["DevicesMissing"]
    assert f"Among them: {lost}. Of the first, the host says: It is unplugged." in told
    assert "host.devices" in str(world.api.ok(f"GET /v1/hosts/{world.first.id}/events", **NEW))
    world.act(server, "rebuild", {"imageRef": world.services.glance.container})
    assert f"device {lost} is missing" in world.errors(server) and world.disks(server) == [server]
    world.act(server, "reboot", {"type": "HARD"})
    assert f"device {lost} cannot be used. It is unplugged." in world.errors(server)
    assert f"device {lost} cannot be used" in world.show(server)["fault"]["message"]
    assert devices.fill(world, world.first) == 1

    world.first.unplug(lost, False)
    world.run(60)
    world.act(server, "reboot", {"type": "HARD"})
    assert (world.status(server), of(world, server)) == ("ACTIVE", (lost,))


@pytest.mark.slow
def test_a_server_in_error_for_a_vanished_device_can_be_resized_to_do_without(gpus):
    world, server = gpus, gpus.resident
    world.first.unplug(*of(world, server))
    world.act(server, "reboot", {"type": "HARD"})
    assert world.status(server) == "ERROR"

    for action in ("os-stop", "os-start"):
        world.act(server, action)
    assert "start: The delegated host says: The server's device" in world.errors(server)
    world.act(server, "resize", {"flavorRef": "small"})
    for action in ("confirmResize", "os-start"):
        world.act(server, action)

    assert (world.status(server), used(world)) == ("ACTIVE", [0, 0])


@pytest.mark.slow
def test_a_vanished_device_is_given_to_no_server_even_once_its_own_has_gone(gpus):
    world, (lost,) = gpus, of(gpus, gpus.resident)
    world.first.unplug(lost)
    world.restart()
    world.converge()

    devices.delete(world, world.resident)
    world.run(60)

    assert of(world, world.server(flavorRef="a100")) != (lost,)
    assert "no free device" in fault(world, "a100")
    (group,) = devices.shown(world, world.first)
    assert [group[each] for each in ("capacity", "used", "free", "missing")] == [2, 1, 0, 1]


@pytest.mark.slow
def test_a_host_that_withdraws_a_device_in_use_is_served_on_and_its_server_can_leave(gpus):
    world, inventories = gpus, f"/resource_providers/{gpus.first.id}/inventories"
    world.first.offer()
    world.restart()
    world.converge()

    assert world.conditions(world.first) == {} and world.server(on=world.first)
    assert "No host of the zone offers" in fault(world, "a100")
    world.act(world.resident, "migrate")
    world.act(world.resident, "confirmResize")
    assert (world.host_of(world.resident), used(world)) == (world.second, [0, 1])
    world.server(on=world.first)
    assert "PGPU" not in world.cloud.placement.get(inventories, dict)["inventories"]


def test_a_suspend_is_refused_before_anything_changes(gpus, monkeypatch):
    world, server = gpus, gpus.resident

    answer = world.ask(server, "suspend")

    assert answer.status_code == 409 and "Pause it, stop it or shelve it" in answer.text
    monkeypatch.setattr("nova_nested.middleware.devices.has_devices", lambda server: False)
    world.act(server, "suspend")
    assert world.status(server) == "ACTIVE" and not world.first.asked(messages.PauseServer)


@pytest.fixture
def vm(gpus):
    """A VM on the first host. Both hosts now run only VMs, and have a GPU for those."""
    devices.delete(gpus, gpus.resident)
    offered = (Device("pci0", "gpu", "vm"), Device("pci1", "gpu", "vm"))
    for host in map(vms.VmHost, gpus.machines):
        host.machine.agent.servers.devices.report = lambda: offered
    gpus.converge()
    image = vms.image(gpus.services.glance)
    server = gpus.request_server(on=gpus.first, imageRef=image, flavorRef="gpu")
    gpus.run()
    assert gpus.status(server) == "ACTIVE", gpus.show(server).get("fault")
    return server


@pytest.mark.slow
def test_a_vm_with_a_device_is_not_migrated_live(gpus, vm, monkeypatch):
    world = gpus

    answer = world.ask(vm, "os-migrateLive", LIVE)

    assert answer.status_code == 409 and "Migrate it cold" in answer.text
    assert test_placing.migrations(world) == []
    steps = world.api.ok(f"GET /v1/hosts/{world.first.id}/drain", **NEW)["servers"]
    assert "with a device" in next(each["stop_reason"] for each in steps if each["id"] == vm)
    monkeypatch.setattr("nova_nested.middleware.devices.has_devices", lambda server: False)
    world.act(vm, "os-migrateLive", LIVE)
    assert "cannot be migrated live" in world.errors(vm) and world.consumers(world.second) == set()
    assert not world.first.asked(messages.DescribeVm | messages.SendVm)


@pytest.mark.slow
def test_a_device_for_vms_goes_to_no_container(gpus, vm):
    world = gpus
    report = world.second.agent._report()
    world.second.describe_as(runtimes=("container", "vm"), devices=report.devices)
    world.run(60)
    world.converge()

    assert "No host of the zone offers 1 gpu to containers" in fault(world, "gpu")
    answer = world.ask(vm, "rebuild", {"imageRef": world.services.glance.container})
    assert answer.status_code == 400 and "for containers or for VMs" in answer.text


def test_the_api_and_the_metrics_count_devices_for_those_who_see_the_capacity(gpus):
    world, zone = gpus, f"GET /v1/zones/{gpus.zone['id']}"
    a100 = {"type": "gpu", "model": "a100", "runtime": "container", "resource_class": "PGPU"}
    a100 |= {"trait": A100, "capacity": 2, "missing": 0, "used": 1, "free": 1}
    test_members.invite(world)

    assert devices.shown(world, world.first) == [a100]
    first, second = world.api.ok(zone, **NEW)["devices"]
    assert first == a100 and (second["model"], second["free"]) == ("t4", 1)
    assert world.api.ok(zone, project=OTHER, **NEW)["devices"] is None
    assert "devices" not in world.api.ok(zone, **test_members.NEWEST)
    fitting = world.api.ok(f"{zone}/flavors", X_Auth_Token="admin", **NEW)["flavors"]
    room = {each["id"]: each["room"] for each in fitting}
    assert (room["gpu"], room["a100"], room.get("two-gpus")) == (2, 1, None)
    lines = world.api("GET /v1/metrics", **NEW).text.splitlines()
    ours = {e.partition("{")[0]: e.split()[-1] for e in lines if 'model="a100"' in e}
    figures = {"capacity": "2.0", "used": "1.0", "free": "1.0", "missing": "0.0"}
    assert ours == {f"nested_host_{name}_devices": value for name, value in figures.items()}


@pytest.mark.slow
def test_a_zone_adds_up_its_hosts_and_a_disabled_one_has_nothing_free(gpus):
    world = gpus
    world.second.offer(gpu0="gpu:a100")
    world.api.ok(f"PATCH /v1/hosts/{world.second.id}", {"disabled": True})
    world.converge()

    (total,) = world.api.ok(f"GET /v1/zones/{world.zone['id']}", **NEW)["devices"]

    assert (total["capacity"], total["used"], total["free"]) == (3, 1, 1)
    world.server(flavorRef="gpu")
    assert "only hosts with room are offline or disabled" in fault(world, "gpu")
