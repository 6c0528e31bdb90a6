"""Upgrading agents from the cloud. The installation on the machine is a fake."""

import datetime

import pytest

from nova_nested.agent.state import upgrades
from nova_nested.compute.worker.host_service import HostService
from nova_nested.controller import upgrades as rollout
from nova_nested.protocol import messages
from tests.inprocess import upgrading
from tests.inprocess.users import NEW


@pytest.fixture
def packages(world, monkeypatch):
    made = upgrading.Packages(world, monkeypatch)
    made.build()
    upgrades.allow(world.first.config, True)
    made.allow(world.second)
    return made


def upgrade_zone(world):
    """Return the machines in the order of their turns."""
    asked = world.api.ok(f"POST /v1/zones/{world.zone['id']}/upgrade", **NEW)["hosts"]
    world.converge()
    turns = [each["id"] for each in sorted(asked, key=lambda e: (e["upgrade"]["since"], e["name"]))]
    return sorted(world.machines, key=lambda each: turns.index(each.id))


def upgrade_of(world, machine):
    return world.api.ok(f"GET /v1/hosts/{machine.id}", **NEW)["upgrade"]


def states(world, *machines):
    return [upgrade_of(world, each)["state"] for each in machines]


def test_a_zone_is_upgraded_one_host_at_a_time_across_a_crash(world, packages):
    one, other = upgrade_zone(world)
    assert states(world, one, other) == ["running", "waiting"]
    assert (packages.is_installing_on(one), packages.is_installing_on(other)) == (True, False)
    order = upgrades.load(one.config)

    world.restart()
    world.converge()
    assert upgrades.load(one.config) == order
    packages.install_on(one)
    assert states(world, one, other) == ["done", "running"]
    packages.install_on(other)

    assert states(world, one, other) == ["done", "done"]
    assert world.status(world.resident) == "ACTIVE"
    history = world.api.ok(f"GET /v1/hosts/{one.id}/events", **NEW)["events"]
    assert {"host.upgrade", "host.upgraded"} <= {each["type"] for each in history}


def test_a_rollback_spares_the_other_hosts_and_can_be_tried_again(world, packages):
    one, other = upgrade_zone(world)

    packages.end_on(one, "It did not connect <script>\x1b[2J" + "x" * 2000)

    assert states(world, one, other) == ["failed", "skipped"]
    assert upgrade_of(world, one)["reason"].startswith("It did not connect ?script??")
    assert len(upgrade_of(world, one)["reason"]) <= 400
    assert not packages.is_installing_on(other)
    assert packages.is_installing_on(upgrade_zone(world)[0])


def test_a_host_that_says_it_is_upgraded_and_is_not_has_failed(world, packages):
    one, _ = upgrade_zone(world)

    packages.end_on(one, None)

    assert "still runs the agent" in upgrade_of(world, one)["reason"]


def test_the_agent_itself_refuses_unless_its_owner_allows_upgrades(world, packages):
    world.api.ok(f"POST /v1/hosts/{world.first.id}/upgrade", **NEW)
    upgrades.allow(world.first.config, False)

    world.converge()

    assert upgrades.load(world.first.config) is None
    assert "owner does not allow" in upgrade_of(world, world.first)["reason"]


def test_a_zones_upgrade_names_the_hosts_that_it_leaves_out(world, packages):
    packages.allow(world.first, False)

    asked = world.api.ok(f"POST /v1/zones/{world.zone['id']}/upgrade", **NEW)["hosts"]

    answers = {each["id"]: each["upgrade"] for each in asked}
    assert "Run 'nova-nested-agent upgrade' there" in answers[world.first.id]["reason"]
    assert answers[world.second.id]["state"] == "waiting"


def test_a_reboot_during_an_upgrade_is_reported(world, packages):
    one, _ = upgrade_zone(world)

    one.power_off()
    one.start_agent()
    world.run(600)
    world.converge()

    assert "cut short" in upgrade_of(world, one)["reason"]


def test_a_host_that_is_away_at_its_turn_is_skipped(world, packages):
    one, other = upgrade_zone(world)
    other.kill_agent()

    packages.install_on(one)

    assert states(world, one, other) == ["done", "skipped"]


def test_a_busy_host_is_left_alone_and_holds_its_zone_up_only_for_so_long(
    world, packages, monkeypatch
):
    monkeypatch.setattr(HostService, "is_idle_since", lambda *_: False)
    one, other = upgrade_zone(world)
    assert not any(isinstance(each, messages.Upgrade) for each in one.requests)

    monkeypatch.setattr(rollout, "PATIENCE", datetime.timedelta(seconds=-1))
    world.converge()

    assert states(world, one, other) == ["failed", "skipped"]
