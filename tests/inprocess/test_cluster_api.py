"""Where Cluster API's OpenStack provider would put control planes, by what Nova tells it."""

import pytest

from tests.inprocess import users
from tests.unit import samples

PROVIDER = {"User-Agent": "cluster-api-provider-openstack/v0.14.7 gophercloud/v2.10.0"}
STRANGER = "b" * 32


def nova_of(world, project):
    return world.services.client("nova", "compute", "2.38", project)


def places(world, project, headers=PROVIDER):
    listed = nova_of(world, project).get("/os-availability-zone", headers=headers).json()
    return [e["zoneName"] for e in listed["availabilityZoneInfo"] if e["zoneState"]["available"]]


def choose(world, project):
    name = f"control-planes-{world.zone['availability_zone']}"
    group = {"name": name, "policies": ["soft-anti-affinity"]}
    nova_of(world, project).post("/os-server-groups", json={"server_group": group})


def set_zone(world, **settings):
    world.api.ok(f"PATCH /v1/zones/{world.zone['id']}", settings, **users.ADMIN)
    world.converge()


@pytest.mark.parametrize("project", [samples.OWNER, STRANGER, "operator"])
def test_a_zone_is_no_place_for_control_planes_until_that_very_project_chooses_it(world, project):
    zone = world.zone["availability_zone"]
    set_zone(world, public=True)
    choose(world, "c" * 32)

    assert zone in places(world, project, {"User-Agent": "gophercloud/v2.10.0"})
    assert zone not in places(world, project)

    choose(world, project)
    assert zone in places(world, project)


def test_a_choice_shows_an_outsider_no_private_zone(world):
    choose(world, STRANGER)

    assert world.zone["availability_zone"] not in places(world, STRANGER)


def test_a_trusted_zone_is_a_place_like_the_clouds_own(world):
    set_zone(world, public=True, trusted=True)

    assert world.zone["availability_zone"] in places(world, STRANGER)
