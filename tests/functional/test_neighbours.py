"""One server's stalled volume stays its own, and restarts need no agent. It needs --volumes."""

import contextlib

import pytest

from tests.functional import networks
from tests.functional.harness import until
from tests.functional.test_systems import booted
from tests.functional.volumes import mapping

pytestmark = pytest.mark.slow

UNFLUSHED = "command: [sh, -c, 'trap exit TERM; echo ready; sleep 9999 & wait']"


@pytest.fixture
def zone(make):
    return make.zone()


@contextlib.contextmanager
def stalled(cloud, vols, *volumes):
    """Every sync(2) of this machine waits meanwhile, so keep it short."""
    exports = [pid for each in volumes for pid in vols.exports(each)]
    try:
        cloud.run("exec", "--", "kill", "-STOP", *exports)
        yield
    finally:
        cloud.run("exec", "--", "kill", "-CONT", *exports, ok=None)


def test_a_stalled_volume_holds_up_its_servers_stop_but_no_delete_and_no_neighbour(
    cloud, make, vols, zone
):
    make.with_ports = False
    make.host(zone, "host-1")
    volumes = [vols.new(mount="/data") for _ in range(2)]
    requested = [
        *(
            make.request_server(zone, config=UNFLUSHED, block_device_mapping=[mapping(each)])
            for each in volumes
        ),
        make.request_server(zone, image="debian", flavor=make.flavor(ram=256, disk=2)),
    ]
    stopped, deleted, system = (cloud.settled(each, "ACTIVE") for each in requested)
    booted(cloud, system)
    for each in (stopped, deleted):
        cloud.exec(each, "echo unwritten >/data/file")

    with stalled(cloud, vols, *volumes):
        cloud.owner.compute.stop_server(stopped)
        cloud.exec(system, "systemd-run --wait --property PrivateTmp=yes timeout 20 sync")
        make.delete_server(deleted)
        until(
            lambda: f"its unwritten data to reach volume {volumes[0].id}" in cloud.errors(stopped)
        )
        assert not (cloud.state("host-1") / "servers" / deleted.id).exists()
        assert cloud.settled(stopped).status == "ACTIVE"

    cloud.owner.compute.start_server(cloud.settled(stopped, "SHUTOFF"))
    assert cloud.exec(cloud.settled(stopped, "ACTIVE"), "cat /data/file") == "unwritten\n"


def test_a_container_restarts_with_its_tunnel_and_volume_without_the_agent_and_the_worker(
    cloud, make, nets, vols, zone
):
    host = nets.remote_host(zone, "host-1")
    script = "trap exit TERM; echo x >>/data/index.html; sync; httpd -h /data; sleep 9999 & wait"
    server = make.running(
        zone,
        config=f"command: [sh, -c, '{script}']\nrestart: always",
        block_device_mapping=[mapping(vols.new(mount="/data"))],
        **networks.on(cloud.network, nets.group({"port": 80})),
    )

    def has_started(times):
        until(lambda: nets.fetch(None, networks.address(server)).split() == ["x"] * times)

    has_started(1)
    with cloud.agent_down("host-1"), cloud.stopped("nested-compute"):
        for times in (2, 3):
            cloud.in_guest(server, "kill 1", ok=None)
            has_started(times)

    cloud.host_with(host, "READY", seconds=120)
    until(lambda: "Restarts so far: 2." in cloud.errors(server))
    has_started(3)
