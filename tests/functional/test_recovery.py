import pytest

from tests.functional.harness import until

pytestmark = pytest.mark.usefixtures("host")

TICK = "i=0; while sleep 0.2; do i=$((i+1)); echo tick $i; done"


@pytest.mark.slow
def test_a_container_runs_on_across_crashes_of_the_agent_and_of_compute(cloud, make, zone, host):
    server = make.running(zone, script=TICK)
    address = server.addresses["lab"][0]["addr"]
    init = cloud.on("host-1", "pgrep", "--oldest", "--exact", "init")

    with cloud.agent_down("host-1"), cloud.stopped("nested-compute"):
        cloud.run("exec", "--", "busybox", "ping", "-c1", "-W5", address)
    until(lambda: cloud.agent_status("host-1")["agent"] == "connected")
    cloud.host_with(host, "READY")

    assert cloud.on("host-1", "pgrep", "--oldest", "--exact", "init") == init
    ticks = [int(line[5:]) for line in cloud.console(server).splitlines()[1:-1]]
    assert ticks == list(range(1, len(ticks) + 1))
    assert len(ticks) > 10
    cloud.owner.compute.stop_server(server)
    cloud.settled(server, "SHUTOFF")


@pytest.mark.slow
def test_a_host_without_a_link_takes_no_server_and_is_not_forced_down(cloud, make, zone, host):
    doomed = make.running(zone)

    with cloud.agent_down("host-1"):
        cloud.host_with(host, "UNAVAILABLE", "Disconnected")
        assert cloud.owner.nested_compute.get_zone(zone.id).status == "UNAVAILABLE"
        assert "No valid host" in make.server(zone).fault["message"]
        assert not next(cloud.admin.compute.services(host=host.compute_host)).is_forced_down
        make.delete_server(doomed)
        assert doomed.id in cloud.host_contents("host-1")

    cloud.host_with(host, "READY")
    until(lambda: doomed.id not in cloud.host_contents("host-1"), 30)


@pytest.mark.slow
def test_a_host_that_falls_quiet_is_closed_but_keeps_its_link(cloud, host):
    greetings = cloud.lab.log("nested-compute").read_text().count(" is connected")

    with cloud.agent_paused("host-1"):
        cloud.host_with(host, "UNAVAILABLE", "Disconnected")

    cloud.host_with(host, "READY")
    assert cloud.lab.log("nested-compute").read_text().count(" is connected") == greetings


@pytest.mark.slow
def test_a_server_deleted_while_nobody_served_its_host_is_removed_later(cloud, make, zone, host):
    doomed = make.running(zone)
    service = next(cloud.admin.compute.services(host=host.compute_host))

    with cloud.stopped("nested-compute"):
        # Spares the test the minute that Nova takes to call the service down.
        cloud.admin.compute.update_service_forced_down(service, forced=True)
        make.delete_server(doomed)
        cloud.admin.compute.update_service_forced_down(service, forced=False)

    until(lambda: doomed.id not in cloud.host_contents("host-1"))
    cloud.host_with(host, "READY")


@pytest.mark.slow
def test_after_a_power_cut_the_servers_that_ran_run_again(cloud, make, zone, host):
    running = make.running(
        zone, script="echo x >>/root/boots; sync; echo boot $(wc -l </root/boots)"
    )
    stopped = make.running(zone)
    cloud.owner.compute.stop_server(stopped)
    cloud.settled(stopped, "SHUTOFF")
    cloud.console_with(running, "boot 1")

    with cloud.stopped("host-1"):
        cloud.host_with(host, "UNAVAILABLE")
    cloud.host_with(host, "READY")

    cloud.console_with(running, "boot 2")
    assert cloud.console(stopped).count("is up") == 1
    assert [cloud.server(each).status for each in (running, stopped)] == ["ACTIVE", "SHUTOFF"]


def test_an_aggregate_edited_by_hand_heals(cloud, zone, host):
    compute = cloud.admin.compute
    (aggregate,) = (
        a for a in compute.aggregates() if a.availability_zone == zone.availability_zone
    )
    with cloud.stopped("nested-controller"):
        edits = {"nested:owner": "someone", "nested:junk": "1", "ram_weight_multiplier": "2"}
        compute.set_aggregate_metadata(aggregate.id, edits)
        compute.remove_host_from_aggregate(aggregate.id, host.compute_host)

    until(lambda: compute.get_aggregate(aggregate.id).hosts == [host.compute_host])

    healed = compute.get_aggregate(aggregate.id).metadata
    assert healed == {**aggregate.metadata, "ram_weight_multiplier": "2"}


@pytest.mark.slow
def test_a_zone_cannot_shadow_one_of_the_operators(cloud, make):
    client = cloud.admin.nested_compute
    zone = client.create_zone(name="shadow", availability_zone="nova")
    make.cleanup.callback(cloud.openstack, "admin", "nested", "zone", "delete", "--wait", zone.id)

    seen = until(lambda: (now := client.get_zone(zone.id)).status == "ERROR" and now)

    assert seen.conditions[0]["reason"] == "NameTaken"
    assert "nova" not in [each.availability_zone for each in cloud.admin.compute.aggregates()]
