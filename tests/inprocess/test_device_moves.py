"""However a server moves, it has its flavor's devices, and what it leaves behind is free."""

import pytest

from nova_nested.compute.worker import capacity
from nova_nested.controller.packing import consolidation, survey
from nova_nested.db import hosts, zones
from nova_nested.protocol import messages
from tests.inprocess import (
    devices,
    on_demand,
    test_backups,
    test_companions,
    test_on_demand,
    test_rebalancing,
    test_updates,
    test_zone_healing,
)
from tests.inprocess.devices import fill, of, used

gpus = devices.gpus
slow = pytest.mark.slow


def close(world, host):
    world.api.ok(f"PATCH /v1/hosts/{host.id}", {"disabled": True})
    world.converge()


def audit(world, host):
    """Nova's tracker counts anew, as it does after any news of the host's."""
    world.session(host)._service.started().servers.publish_resources()


@pytest.mark.parametrize(
    ("flavor", "end", "during", "after"),
    [
        ("large-gpu", "confirmResize", 2, 1),
        pytest.param("large-gpu", "revertResize", 2, 1, marks=slow),
        pytest.param("large", "confirmResize", 1, 0, marks=slow),
        pytest.param("large", "revertResize", 1, 1, marks=slow),
    ],
)
def test_a_resize_on_the_same_host(gpus, flavor, end, during, after):
    world, server, before = gpus, gpus.resident, of(gpus, gpus.resident)
    close(world, world.second)

    world.act(server, "resize", {"flavorRef": flavor})
    assert (len(of(world, server)), used(world)) == (during - 1, [during, 0])
    world.act(server, end)

    assert (world.status(server), used(world)) == ("ACTIVE", [after, 0])
    assert (of(world, server) == before) == (end == "revertResize")
    devices.delete(world, server)
    assert fill(world, world.first) == 2


@slow
@pytest.mark.parametrize(("end", "after"), [("confirmResize", 2), ("revertResize", 1)])
def test_a_resize_to_a_flavor_with_a_device(gpus, end, after):
    world, server = gpus, gpus.server(on=gpus.second)

    world.act(server, "resize", {"flavorRef": "a100"})
    assert (world.host_of(server), used(world)) == (world.first, [2, 0])
    world.act(server, end)

    assert used(world) == [after, 0] and fill(world, world.first) == 2 - after


@slow
def test_a_resize_that_finds_no_second_device_is_refused_with_the_way_round(gpus):
    fill(gpus, gpus.first), fill(gpus, gpus.second)

    answer = gpus.ask(gpus.resident, "resize", {"flavorRef": "large-gpu"})

    assert answer.status_code == 409 and "resize to a flavor without devices first" in answer.text


@slow
@pytest.mark.parametrize(("end", "after"), [("confirmResize", [0, 1]), ("revertResize", [1, 0])])
def test_a_cold_move_holds_a_device_at_each_end_through_a_restart(gpus, end, after):
    world, server = gpus, gpus.resident

    world.act(server, "migrate")
    world.restart()
    world.run()
    assert used(world) == [1, 1]
    world.act(server, end)

    assert used(world) == after
    assert [fill(world, each) for each in world.machines] == [2 - after[0], 1 - after[1]]


@slow
def test_a_server_that_fails_to_arrive_keeps_its_old_device_and_frees_the_new(gpus):
    world, before = gpus, of(gpus, gpus.resident)
    world.second.fail(messages.CreateServer)

    world.act(world.resident, "migrate")

    assert (of(world, world.resident), used(world)) == (before, [1, 0])
    del world.second.tricks[messages.CreateServer]
    assert fill(world, world.second) == 1


@slow
def test_a_device_that_a_revert_returns_to_is_given_to_nobody_meanwhile(gpus):
    world, server, before = gpus, gpus.resident, of(gpus, gpus.resident)
    world.act(server, "migrate")
    # So that only Nova's records tell who has what.
    told = world.first.agent._report().devices
    world.first.describe_as(devices=tuple(type(e)(e.id, e.type, e.runtime, e.model) for e in told))
    world.run(60)
    world.ask(server, "revertResize")
    world.broker.deliver(until="finish_revert_resize")
    audit(world, world.first)
    world.first.before(messages.BringBack, lambda: world.server(flavorRef="gpu", on=world.first))

    world.broker.deliver()

    assert (world.status(server), of(world, server), used(world)) == ("ACTIVE", before, [2, 0])


@slow
def test_a_revert_to_a_device_that_has_vanished_is_refused(gpus):
    world, server, (old,) = gpus, gpus.resident, of(gpus, gpus.resident)
    world.act(server, "migrate")
    world.first.unplug(old)
    world.run(60)

    world.act(server, "revertResize")

    assert world.status(server) == "VERIFY_RESIZE" and world.second.guest(server)
    assert f"its former device {old} is missing" in world.errors(server)
    world.act(server, "confirmResize")
    assert used(world) == [0, 1]


@slow
@pytest.mark.parametrize("step", [messages.BeginExport, messages.CreateServer])
def test_a_failed_move_leaves_a_server_whose_device_has_vanished_free_to_try_again(gpus, step):
    world, server = gpus, gpus.resident
    world.first.unplug(*of(world, server))
    world.run(60)
    for each in world.machines:
        each.fail(step)

    world.act(server, "migrate")
    world.settle()

    assert world.status(server) == "SHUTOFF" and "is missing on its host" in world.errors(server)
    for each in world.machines:
        del each.tricks[step]
    for action in ("migrate", "confirmResize", "os-start"):
        world.act(server, action)
    assert (world.status(server), used(world)) == ("ACTIVE", [0, 1])


@slow
def test_a_shelved_server_has_no_device_and_its_new_one_is_its_own_from_the_claim_on(gpus):
    world, server = gpus, gpus.resident
    close(world, world.second)
    world.act(server, "shelve")
    assert used(world) == [0, 0]
    successor = world.server(flavorRef="gpu")

    def replace_the_successor():
        devices.delete(world, successor)
        audit(world, world.first)
        world.server(flavorRef="gpu")

    world.first.before(messages.BeginImage, replace_the_successor)
    world.act(server, "unshelve")

    assert (world.status(server), used(world)) == ("ACTIVE", [2, 0])


@slow
def test_an_unshelve_is_refused_while_no_device_is_free(gpus):
    gpus.act(gpus.resident, "shelve")
    fill(gpus, gpus.first), fill(gpus, gpus.second)

    answer = gpus.ask(gpus.resident, "unshelve")

    assert answer.status_code == 409 and "no free device" in answer.text


@slow
def test_a_device_that_the_host_keeps_for_an_unknown_server_is_passed_over(gpus):
    world = gpus
    devices.delete(world, world.resident)
    (first_choice,) = of(world, server := world.server(flavorRef="a100"))
    world.first.fail(messages.DestroyServer)
    devices.delete(world, server)

    assert of(world, world.server(flavorRef="a100")) != (first_choice,)


@slow
def test_healing_starts_a_server_where_a_device_is_free_and_the_other_waits(gpus, monkeypatch):
    world, zone = gpus, test_zone_healing.HealingZone(gpus, monkeypatch)
    servers = [world.resident, world.server(flavorRef="gpu", on=world.first)]
    zone.say(world.first, dict.fromkeys(servers, True))

    zone.lose(world.first)

    moved, waiting = sorted(servers, key=lambda each: world.host_of(each) is world.first)
    assert (zone.running(moved), of(world, moved)) == ([world.second], ("gpu0",))
    zone.waits(waiting, "fits on no other host")
    world.first.start_agent()
    world.settle()
    zone.converge(2)
    assert used(world) == [1, 1] and fill(world, world.first) == 1


@slow
def test_a_server_whose_evacuation_has_failed_is_rebuilt_with_its_own_device(gpus):
    world, server, before = gpus, gpus.resident, of(gpus, gpus.resident)
    world.lose(world.first)
    world.second.fail(messages.CreateServer)
    world.act(server, "evacuate", {})
    del world.second.tricks[messages.CreateServer]
    world.first.start_agent()
    world.settle()
    world.converge()

    world.act(server, "rebuild", {"imageRef": world.services.glance.container})

    assert (world.status(server), of(world, server), used(world)) == ("ACTIVE", before, [1, 0])
    assert fill(world, world.second) == 1


@slow
def test_a_drain_moves_servers_cold_as_far_as_devices_are_free(gpus):
    world = gpus
    other = world.server(flavorRef="a100")

    assert "No other host of the zone offers" in test_companions.dry_run(world)[other]
    assert "fits on no other host" in test_companions.drain(world)

    assert (world.host_of(world.resident), used(world)) == (world.second, [1, 1])


@slow
def test_a_drain_takes_companions_to_a_host_that_has_the_followers_device(gpus):
    world = gpus
    devices.delete(world, world.resident)
    leader = world.server(on=world.first)
    follower = test_companions.hinted(world, {"flavorRef": "a100"}, same_host=leader)
    (third := world.host(reserved_memory_mb=1024)).offer(gpu0="gpu:a100")
    world.converge()

    assert test_companions.drain(world) is None

    assert {world.host_of(leader), world.host_of(follower)} == {third}


def test_a_pool_empties_a_host_only_if_the_others_have_free_devices_for_it(gpus):
    world = gpus

    def obstacle():
        zone = world.database.run(zones.get, world.zone["id"])
        layout = survey.Survey(world.cloud).read(zone, world.database.run(hosts.find))
        return consolidation.cheapest(layout, [world.first.id], "cold").why_not

    assert obstacle() is None
    world.request_server(flavorRef="gpu", on=world.second)
    world.broker.deliver(until="build_and_run_instance")
    assert obstacle() == consolidation.NO_ROOM
    world.broker.deliver()
    assert obstacle() == consolidation.NO_ROOM


@slow
def test_a_rebalance_moves_a_server_only_cold_and_to_its_model(gpus):
    world = gpus
    bound = world.server(flavorRef="a100")

    assert test_rebalancing.dry_run(world, cold=False)["moves"] == []
    test_rebalancing.start(world)

    assert test_rebalancing.outcome(world)["state"] == "done"
    assert [world.host_of(each) for each in (bound, world.resident)] == world.machines
    assert used(world) == [1, 1]


@slow
def test_a_restored_backup_gets_a_device_of_its_own(gpus, monkeypatch):
    backups = test_backups.Backups(gpus, monkeypatch)
    backup = backups.take()
    assert used(gpus) == [1, 0]

    restored = backups.restore(backup)

    assert len(of(gpus, restored["server_id"])) == 1 and sum(used(gpus)) == 2


@slow
def test_an_update_keeps_the_containers_device(gpus, monkeypatch):
    world = gpus
    world.server(flavorRef="gpu", on=world.first)
    service, before = test_updates.Service(world), of(world, world.neighbour)
    for module in (test_updates.updates, test_updates.update_journal):
        monkeypatch.setattr(module, "UpdatedDisk", test_updates.FakeDisk)
    monkeypatch.setattr(test_updates.updates.os, "chown", lambda *_: None)
    world.first.agent.updates._verdict = service.await_verdict

    assert service.update(image_id=service.image)["status"] == "succeeded"

    assert (of(world, world.neighbour), used(world)) == (before, [2, 0])


@slow
@pytest.mark.parametrize("has_it", [True, False], ids=["kept", "broken"])
def test_a_pool_promises_the_devices_of_its_last_host(stage, monkeypatch, has_it):
    zone = on_demand.Zone(stage, world := stage.world(on_demand.empty_pool), monkeypatch)
    flavor = devices.add_flavor(world, "gpu", devices.FLAVORS["gpu"])
    assert "No host of the zone offers" in zone.fault(zone.create(flavorRef=flavor))
    plain = zone.create()
    zone.join(*zone.boots(1)).offer(gpu0="gpu")
    assert test_on_demand.are_active(zone, plain)
    assert test_on_demand.are_active(zone, zone.create(flavorRef=flavor))
    zone.until(
        lambda: any(e.is_offered and e.standby.promise.facts.devices for e in zone.records())
    )
    zone.step()

    server = zone.create(flavorRef=flavor)
    (new,) = (each for each in zone.boots(2) if each["status"] != "READY")
    zone.join(new).offer(**{"other": "gpu"} if has_it else {})

    if has_it:
        assert test_on_demand.are_active(zone, server) and of(world, server) == ("other",)
    else:
        assert "The host does not offer 1 gpu" in test_on_demand.fails(zone, server)
        assert server not in zone.holders()


def test_a_device_changing_hands_is_no_news_of_the_hosts(gpus, monkeypatch):
    """News is rate limited, and costs an audit."""
    recorded = []
    monkeypatch.setattr(capacity.leases, "write", lambda *_, **new: recorded.append(new))

    gpus.server(flavorRef="gpu")
    gpus.run(5)

    assert not any("facts" in each for each in recorded)
