"""Capacity, use and history as the API shows them, and why a create finds no host."""

from nova_nested.protocol import messages
from tests.inprocess import scenes
from tests.inprocess.test_filters import fault_of
from tests.unit import samples

NEW = {"OpenStack_API_Version": "nested-compute 1.5"}
OTHER = "b" * 32


def get(world, path, **options):
    return world.api.ok(f"GET /v1/{path}", X_Auth_Token="admin", **NEW, **options)


def zone_fault(world, **fields):
    return fault_of(world, availability_zone=world.zone["availability_zone"], **fields)


def leave_room_for(world, machine, servers):
    """Of the flavor small, by disk."""
    reserved = 1024 - servers
    world.api.ok(f"PATCH /v1/hosts/{machine.id}", {"reserved_disk_gb": reserved})
    world.converge()


def test_zones_and_hosts_show_what_is_used_and_which_flavors_fit(world):
    leave_room_for(world, world.first, 1)
    leave_room_for(world, world.second, 3)
    zone = f"zones/{world.zone['id']}"

    hosts = {each["id"]: each for each in get(world, "hosts")["hosts"]}

    assert hosts[world.first.id]["used"] == {"vcpus": 1, "memory_mb": 64, "disk_gb": 1}
    assert [hosts[each.id]["free"]["disk_gb"] for each in world.machines] == [0, 3]
    assert [get(world, zone)[each]["disk_gb"] for each in ("capacity", "used", "free")] == [4, 1, 3]
    fitting = get(world, f"{zone}/flavors")["flavors"]
    assert {each["name"]: each["room"] for each in fitting} == {"small": 3, "large": 1}
    assert get(world, f"hosts/{world.first.id}/flavors")["flavors"] == []
    assert "used" not in world.api.ok(f"GET /v1/{zone}") | world.api.ok("GET /v1/hosts")["hosts"][0]

    world.second.kill_agent()
    world.converge()
    assert get(world, zone)["free"]["disk_gb"] == 0
    assert get(world, f"{zone}/flavors")["flavors"] == []


def test_a_public_zone_does_not_tell_everyone_how_full_it_is(world):
    zone = f"zones/{world.zone['id']}"
    world.api.ok(f"PATCH /v1/{zone}", {"public": True}, roles="admin")

    assert get(world, zone, project=OTHER)["free"] is None
    world.api.refused(403, f"GET /v1/{zone}/flavors", project=OTHER, **NEW)

    world.api.ok(f"POST /v1/{zone}/members", {"project_id": OTHER})
    world.api.ok(f"PATCH /v1/{zone}/members/{OTHER}", {"status": "accepted"}, project=OTHER)
    assert get(world, zone, project=OTHER)["free"] == get(world, zone)["free"]


def test_a_create_that_finds_no_host_says_why(world):
    leave_room_for(world, world.first, 1)
    leave_room_for(world, world.second, 1)

    assert "large enough for 1 vCPUs, 64 MiB and 2 GiB" in zone_fault(world, flavorRef="large")
    assert "has room for 1 such server(s), not 2" in zone_fault(world, min_count=2, max_count=2)

    world.second.kill_agent()
    world.converge()
    assert "only hosts with room are offline or disabled" in zone_fault(world)

    world.second.start_agent()
    world.converge()
    world.server()
    fault = zone_fault(world)
    assert fault.startswith("No valid host was found") and "The zone is full" in fault
    assert len(fault) < 255

    for each in world.machines:
        each.kill_agent()
    world.converge()
    assert "All of the zone's hosts are offline or disabled" in zone_fault(world)
    assert "zone" not in fault_of(world)


def test_a_hosts_word_on_use_changes_only_what_is_shown_of_its_own_servers(world):
    elsewhere = world.server(on=world.second)
    before = get(world, "hosts")["hosts"]
    lie = messages.Consumption(disk_mb=10**6, memory_mb=10**6)
    world.second.tricks[messages.MeasureAll] = lambda _: messages.Measured(
        dict.fromkeys((world.resident, elsewhere, samples.an_id(9)), lie)
    )
    world.first.fail(messages.MeasureAll)

    shown = {each["id"]: each["usage"] for each in get(world, "servers")["servers"]}

    assert shown.keys() == {world.resident, elsewhere}
    assert (shown[world.resident], shown[elsewhere]["memory_mb"]) == (None, 10**6)
    world.converge()
    assert get(world, "hosts")["hosts"] == before


def test_hosts_are_asked_only_when_somebody_looks_and_not_for_each_look(world):
    world.run(3600)
    assert not world.first.asked(messages.MeasureAll)

    for _ in range(3):
        get(world, "servers")

    assert len(world.first.asked(messages.MeasureAll)) == 1
    assert not world.second.asked(messages.MeasureAll)


def test_servers_page_and_an_outsider_sees_none(stage):
    world = stage.world(scenes.two_servers)
    first, second = sorted(world.servers)

    assert [e["id"] for e in get(world, "servers?limit=1")["servers"]] == [first]
    assert [e["id"] for e in get(world, f"servers?marker={first}")["servers"]] == [second]
    assert get(world, "servers", project=OTHER)["servers"] == []
    assert "marker" in world.api.refused(400, f"GET /v1/servers?marker={samples.an_id(9)}", **NEW)


def test_the_history_tells_of_a_drain_and_outlives_its_host(world):
    host = f"hosts/{world.first.id}"
    world.api.ok(f"POST /v1/{host}/drain")
    for _ in range(4):
        world.converge()

    kinds = [each["type"] for each in get(world, f"{host}/events")["events"]]

    assert kinds[:2] == ["host.drained", "host.drain"]
    world.api.ok(f"DELETE /v1/{host}")
    for _ in range(3):
        world.converge()
    events = get(world, f"zones/{world.zone['id']}/events")["events"]
    assert "host.drained" in [e["type"] for e in events if e["host_id"] == world.first.id]
