"""What an operator watches."""

import re
from unittest import mock

import pytest
import requests
from websockets.exceptions import InvalidStatus

from nova_nested.lab import layout, settings
from nova_nested.protocol import wire
from tests.functional.harness import until
from tests.functional.hostile.rogue import Rogue, run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("host")]


def get(service, path):
    port = {"api": layout.PORTS["nested-compute"], **layout.MONITOR_PORTS}[service]
    return requests.get(f"http://127.0.0.1:{port}{path}", timeout=10)


@pytest.mark.in_ci
def test_every_service_shows_its_health_and_its_metrics(cloud):
    for service in ("api", *layout.MONITOR_PORTS):
        assert get(service, "/healthcheck").text == "OK"
    assert "nested_gateway_links 1.0" in get("gateway", "/metrics").text
    assert 'nested_compute_calls_total{request="Describe"}' in get("compute", "/metrics").text
    until(lambda: 'nested_hosts{status="READY"} 1.0' in get("controller", "/metrics").text)


def test_a_creates_request_id_reaches_the_agents_log(cloud, make, zone):
    server = make.running(zone, networks="none")

    (action,) = cloud.owner.compute.server_actions(server)

    assert (
        f"[{action.request_id}] Started server {server.id}" in cloud.lab.log("host-1").read_text()
    )


def test_a_gateway_without_its_worker_is_unhealthy(cloud, host):
    with cloud.stopped("nested-compute"):
        until(lambda: get("gateway", "/healthcheck").status_code == 503)
    until(lambda: get("gateway", "/healthcheck").ok)
    cloud.host_with(host, "READY")


def test_a_second_controller_waits_and_takes_over_from_a_dead_one(cloud, make):
    conf = cloud.lab.etc / "second.conf"
    conf.write_text(
        re.sub(r"monitor_port = \d+", "", (cloud.lab.etc / "nova-nested.conf").read_text())
    )

    with cloud.replaced(
        "nested-controller", ["nova-nested-controller", "--config-file", conf], "is running"
    ) as log:
        zone = make.zone()
        assert "leads" not in log.read_text()
        until(lambda: cloud.owner.nested_compute.get_zone(zone.id).status == "EMPTY")
        assert "leads" in log.read_text()
    until(
        lambda: (
            cloud.lab.log("nested-controller")
            .read_text()
            .rpartition("is running")[2]
            .count("leads")
        )
    )


def test_the_gateway_picks_a_protocol_version_that_both_speak_or_says_that_none_is(cloud, make):
    rogue = Rogue(cloud, make.host(make.zone()))

    def offer(*versions):
        with mock.patch.object(wire, "VERSIONS", versions):
            return run(rogue.dial(wire.AUTHORITIES_PATH)).subprotocol

    assert offer("nova-nested.v99", "nova-nested.v2") == "nova-nested.v2"
    with pytest.raises(InvalidStatus, match="406"):
        offer("nova-nested.v1")


def test_a_reclaimed_host_leaves_no_queue_in_the_broker(cloud, make):
    host = make.host(make.zone(), "host-2")
    assert cloud.listeners(host) == 1

    cloud.owner.nested_compute.reclaim_host(host.id)

    until(lambda: cloud.listeners(host) is None)


@pytest.mark.in_ci
def test_a_service_dumps_its_threads_on_a_signal_and_shows_no_password(cloud):
    for name in ("nested-controller", "nested-compute", "nested-gateway"):
        log = cloud.lab.log(name)
        start = len(log.read_text())

        cloud.run("exec", "--", "kill", "-USR2", cloud.pid_of(name))

        until(lambda log=log, start=start: "Configuration" in log.read_text()[start:], 30)
        dump = log.read_text()[start:]
        assert "Thread #" in dump
        assert not [each for each in settings.passwords(cloud.lab).values() if each in dump]
