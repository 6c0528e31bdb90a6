"""Real frames through real relays, a gateway and Open vSwitch, while each comes and goes."""

import os
import signal
from pathlib import Path

import pytest
import requests

from nova_nested.agent.system import commands
from nova_nested.common import threads
from nova_nested.db import hosts, port_bindings, records
from tests.unit import tunnel_rig
from tests.unit.tunnel_rig import end

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not commands.find("ovs-vswitchd"), reason="It needs root and Open vSwitch."
)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    with tunnel_rig.Rig(tmp_path_factory.mktemp("t")) as made:
        yield made.build()


@pytest.fixture
def rig(built):
    """Each test but the last leaves it working."""
    assert built.passes()
    return built


def soon(check):
    return threads.poll(check, 60, 0.1)


def health():
    with requests.Session() as session:
        session.trust_env = False
        return session.get("http://127.0.0.1:8000/healthcheck", timeout=30)


def test_frames_pass_without_the_service_and_through_a_gateways_restart(rig):
    relays, former = rig.host_relays(), rig.service_relay()
    end(rig.service)
    assert rig.passes()

    rig.restart_gateway()
    assert rig.passes()

    plugged = (rig.folder / "service.log").read_text().count("Plugged")
    rig.start_service()
    assert rig.passes()
    assert (former.is_running, rig.host_relays()) == (False, relays)
    assert (rig.folder / "service.log").read_text().count("Plugged") == plugged
    assert "Uid:\t0" not in Path(f"/proc/{rig.service_relay().pid}/status").read_text()


def test_a_ticket_that_is_sent_again_starts_no_second_relay(rig):
    before = rig.host_relays(), rig.service_relay().pid

    rig.connect(rig.meeting)

    assert rig.passes()
    assert (rig.host_relays(), rig.service_relay().pid) == before


def test_new_tickets_replace_both_relays(rig):
    (of_host,), of_service, former = rig.host_relays(), rig.service_relay(), rig.meeting

    rig.connect(rig.new_meeting())

    assert of_service.wait(60)
    rig.gateway.grants.revoke(former.for_host)
    assert rig.passes()
    assert soon(lambda: of_host not in rig.host_relays())


def test_a_relay_that_is_killed_is_started_again_with_no_worker(rig):
    (killed := rig.service_relay()).send(signal.SIGKILL)
    killed.wait()

    assert rig.passes()


def test_a_burst_waits_for_a_switch_that_is_busy(rig):
    """A lossy line makes such bursts, and their loss would cost the guest most of its speed."""
    count, port = 400, rig.binding.port_id.replace("-", "")[:12]

    def taken():
        lines = Path("/proc/thread-self/net/dev").read_text().splitlines()
        return next(int(each.split()[2]) for each in lines if f"ntt{port}:" in each)

    rig.switch.send_signal(signal.SIGSTOP)
    rig.service.send_signal(signal.SIGSTOP)
    try:
        before, mark = taken(), rig.send(rig.guest, count)
        # A relay that is kept from the processor drops a few, to keep its queue short.
        assert soon(lambda: taken() - before > count * 0.9)
    finally:
        rig.switch.send_signal(signal.SIGCONT)
        rig.service.send_signal(signal.SIGCONT)

    assert rig.count(rig.cloud, mark, count * 0.9, 30) >= count * 0.9


@pytest.mark.parametrize("fault", ["killed", pytest.param("frozen", marks=pytest.mark.slow)])
def test_a_service_gives_up_its_ports_while_its_switch_passes_no_frames(rig, fault):
    assert soon(lambda: health().ok)

    end(rig.switch) if fault == "killed" else rig.switch.send_signal(signal.SIGSTOP)

    assert soon(lambda: rig.record().problem)
    assert rig.record().expires_at <= records.now()
    assert (health().status_code, "passes no frames" in health().text) == (503, True)
    assert soon(lambda: not rig.meetings.is_joined(rig.meeting))

    rig.start_switch() if fault == "killed" else rig.switch.send_signal(signal.SIGCONT)

    assert rig.passes()
    assert soon(lambda: health().ok and rig.record().healthy_since)


@pytest.mark.slow
def test_a_port_that_left_while_the_service_was_away_is_taken_at_its_start(rig):
    former = rig.service_relay()
    end(rig.service)
    rig.database.run(port_bindings.remove, rig.binding)

    rig.start_service()

    assert not former.is_running
    assert soon(lambda: "ntt" not in rig.run("ip", "-brief", "link"))
    rig.database.run(port_bindings.add, rig.binding)
    rig.connect(rig.meeting)


def test_a_host_in_quarantine_loses_its_stream(rig):
    rig.database.run(hosts.update, rig.host.id, quarantine="It lied.")

    assert soon(lambda: not rig.meetings.is_joined(rig.meeting))
    assert not rig.passes(0)
    rig.database.run(hosts.update, rig.host.id, quarantine=None)
    rig.connect(rig.meeting)


@pytest.mark.slow
def test_retiring_a_service_leaves_no_relay_and_no_device(rig):
    relay = rig.service_relay()

    rig.retire_service()

    assert (relay.is_running, rig.record()) == (False, None)
    assert rig.run("ovs-vsctl", "list-ifaces", "br-int") == ""
    assert soon(lambda: not any(e in rig.run("ip", "-br", "link") for e in ("ntt", "nto", "probe")))
