"""Restart policies while no agent runs. The kernel, the containers and their ports are real."""

import uuid

import pytest
from msgspec.structs import replace

from nova_nested.protocol import messages
from tests.unit import bare_host, samples
from tests.unit.bare_host import IDLE, RUN, until

pytestmark = bare_host.needs_containers

ADDRESS = "10.1.0.5"
PORT = messages.Port(
    samples.an_id(1),
    "fa:16:3e:00:00:05",
    1500,
    "bridge",
    physical_network="rack",
    addresses=(f"{ADDRESS}/24",),
)
STANDBY = r"bare_agent \{"


def crash(host, server):
    """End its first process, once its start is complete."""
    until(host.path(f"{RUN}/servers/{server}/process").exists)
    host.kill(f"{RUN}/servers/{server}/process")


def test_a_container_is_restarted_with_its_port_and_the_next_agent_reports_that(host):
    server, once = host.create(restart="always", ports=(PORT,)), host.create()
    host.await_console(server, "ready")
    host.kill_agent()

    crash(host, once)
    for starts in (2, 3):
        crash(host, server)
        host.await_console(server, "ready", starts)
        host.run("busybox", "ping", "-c1", "-w20", ADDRESS)

    host.start_agent()
    report = host.ask(messages.Describe())
    assert report["servers"] == {server: "running", once: "stopped"}
    assert report["exits"][server]["restarts"] == 2
    assert len(host.processes(STANDBY)) == 1
    assert (host.console(server).count("ready"), host.console(once).count("ready")) == (3, 1)


def test_a_restarted_container_has_its_direct_path_again(host):
    """No relay runs, so only the host's own switch can carry a frame."""
    ports = [
        replace(PORT, id=str(uuid.uuid4()), attachment="tunnel", mac=mac, addresses=(f"{ip}/24",))
        for mac, ip in (("fa:16:3e:00:00:06", "10.2.0.6"), ("fa:16:3e:00:00:07", "10.2.0.7"))
    ]
    server, neighbour = (host.create(restart="always", ports=(each,)) for each in ports)
    direct = (messages.DirectPort(p.id, None, p.mac, (p.addresses[0][:-3],), None) for p in ports)
    host.tell(messages.SetDirectPaths((messages.DirectNetwork(samples.an_id(2), tuple(direct)),)))
    host.await_console(server, "ready")
    host.kill_agent()

    crash(host, server)

    host.await_console(server, "ready", 2)
    host.exec(neighbour, "ping -c1 -w20 10.2.0.6")


@pytest.mark.slow
def test_a_restart_that_the_agent_was_waiting_to_make_is_made(host):
    script = f"echo x >>/starts; [ $(wc -l </starts) -gt 5 ] || exit 1; {IDLE}"
    server = host.create(script, restart="on-failure")
    host.await_console(server, "again in 1.6 s")

    host.kill_agent()

    host.await_console(server, "ready")
    host.start_agent()
    assert host.ask(messages.Describe())["exits"][server]["restarts"] == 5


def test_a_restart_waits_for_a_volume_that_is_away_also_across_the_agents_end(host):
    volume = host.volume()
    server = host.create(f"echo x >>/data/starts; {IDLE}", [volume], restart="always")
    host.await_console(server, "ready")

    with volume.refusing():
        crash(host, server)
        host.await_console(server, "A volume does not answer.")
        assert host.power(server) == "running"
        host.kill_agent()

    host.await_console(server, "ready", 2)
    assert host.exec(server, "cat /data/starts") == "x\nx\n"


def test_nothing_is_restarted_after_a_shutdown(host):
    server = host.create(restart="always")
    host.await_console(server, "ready")
    host.kill_agent()

    host.command("shutdown")

    assert not host.processes(STANDBY)
    assert not host.path(f"{RUN}/servers/{server}").exists()


@pytest.mark.slow
def test_the_standby_ends_when_no_container_is_meant_to_run(host):
    server = host.create()
    host.kill_agent()

    crash(host, server)

    host.await_console(server, "exited with status 137.")
    until(lambda: not host.processes(STANDBY))
