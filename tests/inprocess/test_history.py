"""The status and the history of a host say what was done to it."""

import pytest
from nova import context, objects

from nova_nested.cloud import servers

NEW = {"OpenStack_API_Version": "nested-compute 1.6"}


def history(world, host):
    found = world.api.ok(f"GET /v1/hosts/{host.id}/events", **NEW)["events"]
    return {each["type"]: each["message"] for each in found}


def test_an_evacuation_is_no_drain_from_microversion_1_6(world):
    def listed(status, **version):
        found = world.api.ok(f"GET /v1/hosts?status={status}&limit=1", **version)["hosts"]
        return [(each["id"], each["status"]) for each in found]

    world.lose(world.first)
    assert (
        world.api.ok(f"POST /v1/hosts/{world.first.id}/evacuate", **NEW)["status"] == "EVACUATING"
    )
    world.controller.converge()

    assert listed("DRAINING") == [(world.first.id, "DRAINING")]
    assert listed("EVACUATING") == listed("DRAINING", **NEW) == []
    world.api.ok(f"POST /v1/hosts/{world.second.id}/drain")
    assert listed("EVACUATING", **NEW) == [(world.first.id, "EVACUATING")]
    assert listed("DRAINING", **NEW) == [(world.second.id, "DRAINING")]


@pytest.mark.parametrize("is_overtaken", [False, True])
def test_a_rebuild_that_ends_while_the_controller_looks_is_no_failure(
    world, monkeypatch, is_overtaken
):
    """If it is overtaken, the newer of a server's two evacuations fails, and the older succeeds."""
    real = servers.on_host

    def listed_too_early(*arguments):
        found = real(*arguments)
        world.broker.deliver()
        if is_overtaken:
            newest = objects.MigrationList.get_by_filters(admin, {"source_compute": lost.name})[0]
            fields = {name: getattr(newest, name) for name in copied}
            objects.Migration(admin, status="failed", **fields).create()
        return found

    admin, lost = context.get_admin_context(), world.first
    copied = ("instance_uuid", "migration_type", "source_compute", "dest_compute")
    world.lose(lost)
    world.api.ok(f"POST /v1/hosts/{lost.id}/evacuate")
    for _ in range(2):
        world.controller.converge()

    with monkeypatch.context() as patch:
        patch.setattr(servers, "on_host", listed_too_early)
        world.controller.converge()
    world.converge()

    assert world.host_of(world.resident) is world.second
    assert "host.stuck" not in history(world, lost)
    assert "host.evacuated" in history(world, lost)


def test_the_history_says_that_a_reclaim_was_forced_and_what_it_deletes(crowded):
    world, shown = crowded, [crowded.show(each) for each in crowded.servers]
    world.lose(world.first)

    for each in world.machines:
        world.api.ok(f"DELETE /v1/hosts/{each.id}?force=true")

    said = history(world, world.first)["host.reclaim"]
    assert "by force" in said
    assert all(f"{each['name']} ({each['id']})" in said for each in shown)
    assert "force" not in history(world, world.second)["host.reclaim"]
