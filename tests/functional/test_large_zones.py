"""Reading a zone a page at a time, with the commands."""

import pytest


@pytest.mark.slow
def test_hosts_members_and_the_tree_are_listed_in_pages(cloud, make):
    zone = make.zone()
    made = [make.host(zone) for _ in range(3)]
    make.member(zone)

    def listed(*words):
        return cloud.openstack("owner", "nested", *words, "-f", "value", "-c", "ID").split()

    hosts = ("host", "list", "--zone", zone.id)
    every = [each.id for each in cloud.owner.nested_compute.hosts(zone_id=zone.id)]
    assert listed(*hosts, "--limit", "2") == every[:2]
    assert listed(*hosts, "--limit", "2", "--marker", every[1]) == every[2:]

    names = {each.id: each.name for each in made}
    page = ("--limit", "1", "--marker", names[every[0]])
    tree = cloud.openstack("owner", "nested", "zone", "tree", zone.id, *page)
    assert [each for each in every if names[each] in tree] == [every[1]]

    other, client = cloud.other.current_project_id, cloud.owner.nested_compute
    assert [each.project_id for each in client.members(zone, limit=1)] == [other]
    assert not list(client.members(zone, marker=other))
