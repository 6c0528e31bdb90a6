"""Containers get the devices that their host's owner offers, by a hand-written CDI file."""

import contextlib
import functools

import pytest

from tests.functional import archives, test_systemd, test_systems
from tests.functional.harness import until
from tests.unit import made_up_cards as cards

MACHINE = "host-1"
GPU = {"resources:PGPU": "1", "trait:CUSTOM_NESTED_DEVICE_GPU_EXAMPLE_X1": "required"}
APPLICATION = "command: [sleep, '9999']\nuser: '1000'"
DOCKER = """
    mkdir -p /tmp/image/bin; cp /bin/busybox /tmp/image/bin
    tar -C /tmp/image -c . | docker import - base >/dev/null
    inside="docker run --rm --user 1000 --device /dev/card$CARD --device /dev/ports/port$CARD base"
    $inside busybox head -c 3 /dev/card$CARD | wc -c
    $inside busybox cat /dev/ports/port$CARD 2>&1 | sed 's/.*: //'
"""


def agent_pid(cloud, machine):
    return None if (pid := cloud.agent_status(machine)["pid"]) == "none" else pid


@contextlib.contextmanager
def offering_cards(cloud, machine):
    """Give a test host without systemd the cards, and restart its agent to offer them."""
    conf = cloud.lab.machine(machine) / "agent.conf"
    usual = conf.read_text()

    def restart_with(text):
        old = until(lambda: agent_pid(cloud, machine))
        conf.write_text(text)
        cloud.kill_agent(machine)
        until(lambda: agent_pid(cloud, machine) not in (None, old))

    try:
        cloud.on(machine, "sh", "-ec", cards.INSTALL)
        restart_with(usual + cards.OFFER)
        yield
    finally:
        restart_with(usual)
        cloud.on(machine, "sh", "-ec", cards.REMOVE)


def await_free(cloud, host, count):
    until(lambda: [each["free"] for each in cloud.host(host).devices] == [count])


def card_of(cloud, server):
    """Check that a container has one whole card, and return its number."""
    seen = cloud.exec(server, cards.LOOK).splitlines()
    assert seen == cards.seen_with(seen[0])
    return int(seen[0])


@pytest.fixture(scope="module")
def host(cloud, make_for_module, zone):
    make_for_module.unlimited_gpus()
    make_for_module.cleanup.enter_context(offering_cards(cloud, MACHINE))
    return make_for_module.host(zone, MACHINE)


@pytest.fixture
def with_gpu(cloud, make, zone, host):
    """The fields of a server that asks for a card."""
    await_free(cloud, host, 2)
    make.with_ports = False
    return {"zone": zone, "flavor": make.flavor(GPU), "config": APPLICATION}


def test_two_containers_each_see_only_their_own_device_and_a_third_is_refused(
    cloud, make, host, with_gpu
):
    servers = [make.request_server(**with_gpu) for _ in range(2)]

    assert [cloud.settled(each).status for each in servers] == ["ACTIVE"] * 2
    assert sorted(card_of(cloud, each) for each in servers) == [0, 1]
    third = make.server(**with_gpu)
    assert third.status == "ERROR"
    assert "The zone has no free device for the server" in third.fault["message"]
    await_free(cloud, host, 0)


@pytest.mark.slow
def test_a_claim_outlives_the_worker_the_agent_and_the_device(cloud, make, host, with_gpu):
    server = make.running(**with_gpu)
    card = card_of(cloud, server)

    with cloud.stopped("nested-compute"):
        # As at the host's reboot.
        cloud.agent(MACHINE, "shutdown")
    cloud.host_with(host, "READY", seconds=120)
    until(lambda: cloud.agent_status(MACHINE)["agent"] == "connected")

    other = make.running(**with_gpu)
    assert (card_of(cloud, server), card_of(cloud, other)) == (card, 1 - card)

    make.cleanup.callback(cloud.on, MACHINE, "sh", "-ec", cards.INSTALL)
    cloud.on(MACHINE, "rm", f"{cards.FOLDER}/card{card}")
    cloud.host_with(host, reason="DevicesMissing")
    cloud.owner.compute.reboot_server(server, "HARD")
    until(lambda: f"The host has no {cards.FOLDER}/card{card}" in cloud.errors(server))
    assert card_of(cloud, other) == 1 - card

    cloud.on(MACHINE, "sh", "-ec", cards.INSTALL)
    cloud.settled(server)
    cloud.owner.compute.reboot_server(server, "HARD")
    assert card_of(cloud, cloud.settled(server, "ACTIVE")) == card


@pytest.mark.slow
def test_a_rebuild_from_its_snapshot_and_a_move_give_a_container_a_device_anew(
    cloud, make, zone, with_gpu
):
    server, compute = make.running(**with_gpu), cloud.admin.compute
    card = card_of(cloud, server)
    cloud.exec(server, "touch /kept; rm /hooked-*", user="0")

    image = cloud.owner.compute.create_server_image(server, server.name, wait=True)
    make.cleanup.callback(cloud.admin.image.delete_image, image.id)
    cloud.settled(server)
    cloud.owner.compute.rebuild_server(server, image.id)
    assert card_of(cloud, cloud.settled(server, "ACTIVE")) == card

    cloud.exec(server, "rm /hooked-*", user="0")
    make.cleanup.enter_context(offering_cards(cloud, "host-2"))
    await_free(cloud, make.host(zone, "host-2"), 2)
    make.cleanup.callback(make.delete_server, server)
    compute.migrate_server(server.id)
    compute.confirm_server_resize(cloud.settled(server, "VERIFY_RESIZE"))
    until(lambda: cloud.agent("host-2", "devices").count(server.id) == 1)
    until(lambda: server.id not in cloud.agent(MACHINE, "devices"))
    card_of(cloud, cloud.settled(server, "ACTIVE"))
    cloud.exec(server, "test -e /kept")


@pytest.mark.slow
def test_docker_in_a_system_container_passes_the_device_on(cloud, make, zone, with_gpu):
    file = archives.debian(cloud, "stock", test_systems.PACKAGES, test_systems.SETTINGS)
    image, flavor = make.image(file, hw_vm_mode="exe"), make.flavor(GPU, ram=1024, disk=3)
    make.with_ports = True

    server = test_systems.booted(cloud, make.running(zone, image=image, flavor=flavor))

    assert cloud.exec(server, DOCKER).splitlines() == ["3", cards.ALLOWED]
    assert cloud.exec(server, "cat /run/cardd/status") == "up\n"


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["crun", "runc"])
def test_under_systemd_a_container_keeps_just_its_device_through_a_reload(cloud, make, runtime):
    sh, conf = functools.partial(test_systemd.sh, cloud), "/etc/nova-nested/agent.conf"
    sh(f"cp {conf} {conf}.usual; rm -rf /dev/char; {cards.INSTALL}")
    make.cleanup.callback(sh, f"mv {conf}.usual {conf}; {cards.REMOVE}")
    sh(f"cat >>{conf}", feed=f"oci_runtime = {runtime}\n{cards.OFFER}")
    host = make.host(zone := make.zone())
    make.adopt_host(host, test_systemd.MACHINE)
    test_systemd.join(cloud, host)
    await_free(cloud, cloud.host_with(host, "READY"), 2)
    server = make.running(zone, flavor=make.flavor(GPU), config=APPLICATION)

    sh("systemctl daemon-reload; systemctl daemon-reexec")

    opened = sh(cards.opening_ports(server.id)).splitlines()
    assert opened.pop(card_of(cloud, server)) == cards.ALLOWED
    assert opened == [cards.DENIED]
