"""A zone's aggregate, changed by hand."""

import pytest
from nova import context, objects


def aggregate_of(world):
    listed = world.admin.get("/os-aggregates").json()["aggregates"]
    return next(each for each in listed if each["availability_zone"])


@pytest.fixture
def taken_out(world):
    """As when an admin's removal passes Nova's check just before a server arrives."""
    host = world.host_of(world.resident)
    aggregate = objects.Aggregate.get_by_id(context.get_admin_context(), aggregate_of(world)["id"])
    aggregate.delete_host(f"nested-{host.id}")
    return host


def test_a_host_with_a_server_is_put_back(world, taken_out):
    world.converge()

    assert f"nested-{taken_out.id}" in aggregate_of(world)["hosts"]
    assert world.api.ok(f"GET /v1/hosts/{taken_out.id}")["status"] == "READY"


def test_a_host_with_a_server_enters_no_other_zone(world, taken_out):
    body = {"aggregate": {"name": "other", "availability_zone": "other"}}
    other = world.admin.post("/os-aggregates", json=body).json()["aggregate"]["id"]

    adding = {"add_host": {"host": f"nested-{taken_out.id}"}}
    answer = world.admin.post(f"/os-aggregates/{other}/action", json=adding, raise_exc=False)

    assert answer.status_code == 409
