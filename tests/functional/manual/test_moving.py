"""The manual's pages on placing, draining, rebalancing and healing, as they stand."""

import types

import pytest

from tests.functional.harness import is_gone, unique, until
from tests.functional.test_placing import IDLE, on

pytestmark = pytest.mark.slow


def two_hosts(make, *machines):
    zone = make.zone()
    first, second = (make.host(zone, each) for each in machines)
    values = {"edge": zone.name, "edge-1": first.name, "edge-2": second.name}
    return types.SimpleNamespace(zone=zone, first=first, second=second, values=values)


@pytest.fixture(scope="module")
def edge(make_for_module):
    """Each test leaves both hosts empty and READY."""
    return two_hosts(make_for_module, "host-1", "host-2")


def container(make, host, config=IDLE, **fields):
    return make.running(config=config, networks="none", **on(host), **fields)


def is_on(cloud, server, host):
    seen = cloud.server(server)
    return (seen.status, seen.compute_host) == ("ACTIVE", host.compute_host)


def enable(cloud, host):
    cloud.owner.nested_compute.update_host(host, disabled=False)
    cloud.host_with(host, "READY")


def test_choosing_a_servers_host(cloud, make, read, edge):
    name = unique("web")
    values = edge.values | {"web": name, "m1.small": "tiny", "private": "lab"}
    reader = read("tenants/placing", values=values)

    @make.cleanup.callback
    def delete():
        for each in cloud.owner.compute.servers(name=name):
            make.delete_server(each)

    reader.follow("Create a server on a given host")
    web = cloud.owner.compute.find_server(name)
    assert is_on(cloud, web, edge.first)
    reader.follow("Move a server")
    assert is_on(cloud, web, edge.second)
    reader.follow("Pin a server")
    (step,) = cloud.owner.nested_compute.drain_plan(edge.second)
    assert step["is_pinned"]
    reader.follow("Unpin a server")
    reader.finish()


def test_rebalancing_a_zone(cloud, make, read, edge):
    flavor = make.flavor(ram=256)
    web, pinned = (container(make, edge.first, flavor=flavor) for _ in range(2))
    cloud.owner.compute.set_server_metadata(pinned, **{"nested:pinned": "true"})
    reader = read("tenants/rebalancing", values=edge.values | {"web": web.name})

    reader.follow("See what would move")
    assert cloud.moves(web) == []
    reader.follow()
    assert is_on(cloud, web, edge.second) and is_on(cloud, pinned, edge.first)
    reader.finish()


def test_finding_why_a_drain_is_stuck(cloud, make, read, edge):
    ours = cloud.owner.nested_compute
    for each in (edge.first, edge.second):
        make.cleanup.callback(enable, cloud, each)
    web = container(make, edge.first)
    ours.update_host(edge.second, disabled=True)
    cloud.host_with(edge.second, "DISABLED")
    ours.drain_host(edge.first)
    cloud.host_with(edge.first, reason="Stuck")
    request = next(e for e in cloud.owner.compute.server_actions(web) if e.action == "migrate")
    values = edge.values | {"web": web.name, "REQUEST_ID": request.request_id}
    reader = read("troubleshooting/moves", values=values)

    def follow_while_stuck():
        """The condition changes for a moment whenever the drain looks for a host again."""
        with cloud.stopped("nested-controller"):
            is_stuck = "fits on no other" in str(cloud.host(edge.first).conditions)
            return is_stuck and reader.follow_next("A drain does not finish")

    until(follow_while_stuck)
    reader.follow("A drain does not finish")
    assert "details" in reader.follow("A move is refused or fails")
    reader.follow()

    enable(cloud, edge.second)
    cloud.host_with(edge.first, "DISABLED", "Emptied", seconds=180)
    assert is_on(cloud, web, edge.second)
    reader.finish()


def test_taking_hosts_out_of_service(cloud, make, read):
    edge, ours = two_hosts(make, "host-3", "host-4"), cloud.owner.nested_compute
    web = container(make, edge.first)
    cloud.exec(web, "echo kept >/file")
    reader = read("tenants/draining", values=edge.values | {"web": web.name})

    reader.follow_next("Disable a host")
    cloud.host_with(edge.first, "DISABLED")
    reader.follow("Disable a host")
    assert is_on(cloud, web, edge.first)

    reader.follow("Drain a host")
    assert is_on(cloud, web, edge.second) and cloud.exec(web, "cat /file") == "kept\n"

    reader.follow("Put a host back in service", "Reclaim a host")
    assert is_gone(ours.get_host, edge.first.id)
    until(lambda: not (cloud.state("host-3") / "identity.json").exists())

    with cloud.agent_down("host-4"):
        cloud.host_with(edge.second, reason="Disconnected")
        reader.follow("Reclaim a host by force")
    assert is_gone(ours.get_host, edge.second.id)
    assert is_gone(cloud.owner.compute.get_server, web.id)
    reader.finish()


def test_healing_a_zone(cloud, make, read, edge):
    web = container(make, edge.first)
    db = container(make, edge.first, f"{IDLE}\nvolumes: [/rows]")
    cloud.exec(db, "echo kept >/rows/one")
    reader = read("tenants/healing", values=edge.values | {"web": web.name, "db": db.name})

    reader.follow("Turn healing on")
    with cloud.agent_down("host-1"):
        until(lambda: is_on(cloud, web, edge.second), 300)
        until(lambda: "1 server(s) left" in str(cloud.host(edge.first).conditions))
        reader.follow("See what healing has done")
        assert "heal-waits" in [each.action for each in cloud.owner.compute.server_actions(db)]

    cloud.host_with(edge.first, "READY", seconds=180)
    assert cloud.exec(db, "cat /rows/one") == "kept\n"
    until(lambda: not (cloud.state("host-1") / "servers" / web.id).exists())
    reader.follow("Turn healing off")
    reader.finish()
