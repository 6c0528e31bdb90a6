"""The servers that the API lists, their states, and the room that hosts are said to have."""

import pytest
from msgspec.structs import replace

from nova_nested.agent.daemon.host import Host
from nova_nested.agent.servers import usage
from nova_nested.protocol import messages, wire
from nova_nested.protocol.messages import Capability
from tests.inprocess import test_volumes
from tests.inprocess.machine import FakeRuntime
from tests.inprocess.test_members import OTHER, answer, get, invite, server_of
from tests.inprocess.test_monitoring import NEW, leave_room_for

ROOT = ("root_volume_used_mb", "root_volume_size_mb")
vols = test_volumes.vols


def states(world, query="", **options):
    listed = get(world, f"servers?{query}", **options)["servers"]
    assert len({each["id"] for each in listed}) == len(listed)
    return {each["id"]: each["status"] for each in listed}


def paged(world, **options):
    found = []
    while page := states(world, "limit=1" + "".join(f"&marker={e}" for e in found[-1:]), **options):
        assert not page.keys() & found
        found += page
    return found


def test_a_server_that_is_being_scheduled_makes_no_other_show_twice(crowded):
    world, placed = crowded, sorted(crowded.servers)
    new = [world.request_server()]
    # Nova lists it first, which breaks the order only if its ID is not the lowest.
    while new[-1] < placed[0]:
        new.append(world.request_server())

    old = world.api.ok("GET /v1/servers", **NEW)["servers"]

    assert [each["id"] for each in old] == placed
    assert states(world) == dict.fromkeys(placed, "ACTIVE") | dict.fromkeys(new, "BUILD")
    assert paged(world) == sorted(placed + new)


def test_a_members_pages_go_on_past_a_server_that_is_being_scheduled(world):
    invite(world)
    answer(world, "accepted")
    world.api.zone("its-own", project=OTHER)
    placed = server_of(world, OTHER)
    world.owner = world.services.client("nova", "compute", "2.88", OTHER)
    new = world.request_server()

    assert paged(world, project=OTHER) == sorted([placed, new])


def test_failed_and_shelved_servers_are_listed_in_their_zone_for_their_project(world):
    invite(world, max_servers=0)
    answer(world, "accepted")
    refused = server_of(world, OTHER)
    shelved = world.server()
    world.act(shelved, "shelve")
    leave_room_for(world, world.first, 1)
    leave_room_for(world, world.second, 1)
    unplaced = world.request_server(flavorRef="large")
    world.run()
    own = {world.resident: "ACTIVE", shelved: "SHELVED_OFFLOADED", unplaced: "ERROR"}
    in_zone, as_admin = f"zone_id={world.zone['id']}", {"project": "admin", "roles": "admin"}

    assert states(world) == states(world, in_zone) == states(world, in_zone, **as_admin) == own
    assert states(world, in_zone, project=OTHER) == {refused: "ERROR"}
    assert states(world, "all_projects=true", **as_admin) == own | {refused: "ERROR"}
    assert states(world, f"host_id={world.first.id}").keys() == {world.resident}
    assert states(world, f"zone_id={world.api.zone('another')}") == {}
    assert states(world, f"name={world.show(shelved)['name']}").keys() == {shelved}
    assert paged(world) == sorted(own)


def test_the_servers_of_a_host_that_is_not_connected_are_unknown_until_it_is(world):
    invite(world)
    answer(world, "accepted")
    theirs, off = server_of(world, OTHER, on=world.first), world.server(on=world.first)
    world.act(off, "os-stop")

    world.first.kill_agent()
    world.run()

    assert states(world) == {world.resident: "UNKNOWN", theirs: "UNKNOWN", off: "SHUTOFF"}
    assert states(world, "status=ACTIVE") == {}
    on_host = get(world, f"hosts/{world.first.id}/servers")["servers"]
    assert {each["id"]: each["status"] for each in on_host} == states(world)
    (seen,) = get(world, "servers", project=OTHER)["servers"]
    assert (seen["status"], seen["host_id"], seen["host_name"]) == ("UNKNOWN", None, None)
    world.first.start_agent()
    world.converge()
    assert states(world, "status=ACTIVE").keys() == {world.resident, theirs}


@pytest.mark.parametrize("trouble", ["down", "disabled"])
def test_a_host_that_takes_no_server_has_no_room_even_before_its_status_follows(world, trouble):
    leave_room_for(world, world.first, 1)
    leave_room_for(world, world.second, 6)
    paths = f"hosts/{world.second.id}", f"zones/{world.zone['id']}"

    def room():
        fitting = [sum(e["room"] for e in get(world, f"{p}/flavors")["flavors"]) for p in paths]
        return fitting + [get(world, each)["free"]["disk_gb"] for each in paths]

    assert room() == [9, 9, 6, 6]
    if trouble == "down":
        world.second.kill_agent()
        world.run()
    else:
        world.api.ok(f"PATCH /v1/{paths[0]}", {"disabled": True})

    assert room() == [0] * 4
    world.converge()
    assert room() == [0] * 4


def test_a_container_keeps_its_exit_status_until_it_is_started_again(world):
    def exit_status():
        world.run(60)
        return get(world, "servers")["servers"][0]["exit_status"]

    world.first.agent.supervisor.start()
    world.first.exit(world.resident, 3)
    world.session(world.first).look_at_moves_soon()

    assert (exit_status(), world.status(world.resident)) == (3, "SHUTOFF")
    world.first.power_off()
    world.first.start_agent()
    assert exit_status() == 3
    world.act(world.resident, "os-start")
    assert exit_status() is None
    world.act(world.resident, "os-stop")
    assert exit_status() is None


def test_a_root_volume_is_shown_in_place_of_the_flavors_disk(world, vols, monkeypatch):
    monkeypatch.setattr(FakeRuntime, "create", lambda _, record, places: places.disk.touch())
    monkeypatch.setattr(usage, "filesystem_at", lambda _: messages.Filesystem(302, 974))
    server = vols.boot(world.services.glance.container, "image", is_root=True)

    def shown():
        world.run(60)
        return {
            e["id"]: (e["boots_from_volume"], e["size"]["disk_gb"], *map(e["usage"].get, ROOT))
            for e in get(world, "servers")["servers"]
        }

    assert shown() == {world.resident: (False, 1, None, None), server: (True, 0, 302, 974)}

    released = list(Capability)[: list(Capability).index(Capability.ROOT_USAGE)]
    real, host = Host._report, world.host_of(server)
    monkeypatch.setattr(Host, "_report", lambda *a: replace(real(*a), capabilities=tuple(released)))
    host.disconnect()
    world.run()
    assert shown()[server] == (True, 0, None, None)
    assert b"root" not in wire.encode(host.asked(messages.MeasureAll)[-1])
