"""A reclaim ends, and a forced one deletes only the servers that its user has confirmed."""

import datetime
import hashlib

import pytest
from nova import context, objects

from nova_nested.cloud import placement
from nova_nested.controller import plan, steps

NEW = {"OpenStack_API_Version": "nested-compute 1.6"}


def place(server_id, host):
    server = objects.Instance.get_by_uuid(context.get_admin_context(), server_id)
    server.host = host
    server.save()


def digest(*server_ids):
    return f"servers_digest={hashlib.sha256(','.join(sorted(server_ids)).encode()).hexdigest()}"


@pytest.mark.parametrize(
    "request_line", ["DELETE /v1/hosts/{}?force=true&", "POST /v1/hosts/{}/evacuate?"]
)
def test_a_list_that_lacks_a_server_is_refused(crowded, request_line):
    crowded.lose(crowded.first)
    line = request_line.format(crowded.first.id)

    refusal = crowded.api.refused(409, line + digest(crowded.resident), **NEW)
    crowded.converge()

    assert "not those that you confirmed" in refusal
    assert [crowded.host_of(each) for each in crowded.servers] == [crowded.first] * 2
    assert "needs microversion 1.6" in crowded.api.refused(400, line + digest(*crowded.servers))
    assert "SHA-256" in crowded.api.refused(400, f"{line}servers_digest=1", **NEW)
    crowded.api.ok(line + digest(*crowded.servers), **NEW)


@pytest.mark.parametrize("remedy", ["DELETE /v1/hosts/{}?force=true", "POST /v1/hosts/{}/evacuate"])
def test_a_server_that_arrives_after_the_request_is_kept_until_its_own_is_made(crowded, remedy):
    world, host, late = crowded, crowded.first, crowded.neighbour
    world.lose(host)
    # As in a build or a move, Nova notes the server's host only after the API has listed them.
    place(late, None)
    world.api.ok(f"DELETE /v1/hosts/{host.id}?force=true")
    place(late, host.name)

    world.converge()
    world.converge()

    assert (world.status(world.resident), world.host_of(late)) == ("DELETED", host)
    assert world.show(late)["name"] in world.conditions(host)["Stuck"]
    world.api.ok(remedy.format(host.id))
    world.converge()
    assert world.host_of(late) is (None if "force" in remedy else world.second)


def test_a_reclaim_ends_though_nova_died_after_deleting_the_provider(world, monkeypatch):
    empty, real = world.second, steps.DeleteService.run

    def after_a_crash(step, cloud, database):
        monkeypatch.setattr(steps.DeleteService, "run", real)
        placement.delete(cloud, empty.id)

    monkeypatch.setattr(steps.DeleteService, "run", after_a_crash)
    monkeypatch.setattr(plan, "SETTLING_TIME", datetime.timedelta())
    world.api.ok(f"DELETE /v1/hosts/{empty.id}")
    for _ in range(4):
        world.converge()

    assert steps.DeleteService.run is real
    assert [each["id"] for each in world.api.ok("GET /v1/hosts")["hosts"]] == [world.first.id]
    assert empty.id not in placement.providers(world.cloud)


def test_a_host_is_not_reclaimed_while_a_revert_takes_a_server_back_to_it(moved):
    """Nova calls the move reverted seconds before it places the server on the source again."""
    assert moved.ask(moved.resident, "revertResize").ok
    moved.broker.deliver(until="finish_revert_resize")

    refusal = moved.api.refused(409, f"DELETE /v1/hosts/{moved.first.id}")
    moved.run()

    assert "whose move is not over" in refusal
    assert (moved.status(moved.resident), moved.host_of(moved.resident)) == ("ACTIVE", moved.first)
