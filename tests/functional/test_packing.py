"""Rebalancing a zone with the owner's commands. The lab needs --nested."""

import pytest

from tests.functional import test_automation
from tests.functional.browser import HOSTILE, SHOWN, ZONES
from tests.functional.harness import until
from tests.functional.test_automation import changing_once, playbook, task
from tests.functional.test_placing import IDLE, nested

pytestmark = pytest.mark.slow

run = test_automation.run


def add_host(make, zone, machine, servers):
    """At the test's end, the servers that may have moved there are deleted before the host is."""
    host = make.host(zone, machine)
    for each in servers:
        make.cleanup.callback(make.delete_server, each)
    return host


def test_an_owner_spreads_a_zone_onto_a_new_host_and_packs_it_again(cloud, make):
    make.with_ports, zone = False, make.zone()
    old = make.host(zone, "host-1")
    large, small = make.flavor(ram=256, disk=2), make.flavor(ram=128)
    vm = make.running(zone, image="debian-vm", flavor=large)
    pinned = make.running(zone, config=IDLE, flavor=large)
    containers = [make.running(zone, config=IDLE, flavor=small) for _ in range(2)]
    for each in containers:
        cloud.exec(each, "echo kept >/file")
    cloud.openstack("owner", "server", "set", "--property", "nested:pinned=True", pinned.id)
    new = add_host(make, zone, "host-2", [vm, *containers])

    def rebalance(*words):
        return nested(cloud, "zone", "rebalance", zone.name, *words)

    foreseen = rebalance("--dry-run")
    assert f"Moves {vm.name!r} ({vm.id}) from {old.name} to {new.name}." in foreseen
    assert "Stops" not in foreseen and "pass --cold" in foreseen and cloud.moves(vm) == []
    assert "Moved 1 of 1" in rebalance("--wait")
    assert cloud.moves(vm) == ["completed"] and not any(map(cloud.moves, containers))

    foreseen = rebalance("--cold", "--dry-run")
    assert foreseen.count("Stops and moves") == 1
    cloud.owner.nested_compute.rebalance_zone(zone, cold=True)
    until(lambda: any(map(cloud.moves, containers)), 120)
    cloud.run("restart", "nested-controller")
    assert "Moved 1 of 1" in rebalance("--show", "--wait")
    (moved,) = (each for each in containers if cloud.moves(each) == ["confirmed"])
    assert moved.id in foreseen and cloud.exec(moved, "cat /file") == "kept\n"
    assert "No move would spread" in rebalance("--cold", "--dry-run")

    nested(cloud, "zone", "set", "--packing", "pack", zone.name)
    foreseen = rebalance("--cold", "--dry-run")
    assert foreseen.count(f"from {new.name} to {old.name}") == 2
    assert "though it is pinned" in nested(cloud, "host", "drain", "--dry-run", old.name)
    assert cloud.moves(pinned) == []


def test_the_dashboard_spreads_a_zone_and_ansible_packs_it(cloud, make, log_in, run, tmp_path):
    make.with_ports, zone, owner = False, make.zone(), log_in("owner")
    make.host(zone, "host-3")
    servers = [make.running(zone, config=IDLE, name=name) for name in (HOSTILE, "other")]
    add_host(make, zone, "host-4", servers)

    owner.open(ZONES)
    owner.press("Rebalance Zone", owner.row(zone.name))
    owner.sees(f"Cannot move {SHOWN}: It would have to be stopped", owner.dialog)
    owner.shoot("dialog-rebalance")
    owner.submit(cold=True)
    until(lambda: cloud.owner.nested_compute.get_rebalance(zone).state == "done", 240)
    assert len({cloud.server(each).compute_host for each in servers}) == 2
    owner.press("Stop Rebalancing", owner.row(zone.name))
    owner.sees("Moved 1 of 1", owner.dialog)
    owner.submit()

    cloud.owner.nested_compute.update_zone(zone, packing="pack")
    unasked = task(
        "zone_rebalance", {"name": zone.name}, "not r.changed and r.staying | length == 2"
    )
    cold = changing_once(("zone_rebalance", {"name": zone.name, "cold": True}))
    run(*playbook(tmp_path, unasked, *cold))
    assert len({cloud.server(each).compute_host for each in servers}) == 1
