"""What a user can do to a server that stays on its host."""

import re
import socket
import time

import pytest
from websockets.sync import client

from nova_nested.lab import layout
from tests.functional import guests
from tests.functional.guests import COUNT_BOOTS, TICK, both
from tests.functional.harness import IS_NOVA_33, unique, until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("host")]


def ticks(cloud, server):
    return [int(each) for each in re.findall(r"tick (\d+)\n", cloud.console(server))]


@both
def test_pause_and_suspend_stop_the_guest_and_it_goes_on_where_it_was(cloud, make, zone, kind):
    compute, server = cloud.owner.compute, kind.start(make, zone, TICK)
    cloud.console_with(server, "tick 1")

    for rest, status, wake in (
        (compute.pause_server, "PAUSED", compute.unpause_server),
        (compute.suspend_server, "SUSPENDED", compute.resume_server),
    ):
        rest(server)
        cloud.settled(server, status)
        cloud.kill_agent("host-1")
        until(lambda: cloud.agent_status("host-1")["agent"] == "connected")
        before = ticks(cloud, server)
        time.sleep(1)
        assert ticks(cloud, server) == before
        if (kind, status) == (guests.VM, "SUSPENDED"):
            cloud.on("host-1", "pgrep", "qemu-system", ok=False)
        wake(server)
        cloud.settled(server, "ACTIVE")
        cloud.console_with(server, f"tick {len(before) + 2}")

    counted = ticks(cloud, server)
    assert counted == list(range(1, len(counted) + 1))
    compute.pause_server(server)
    cloud.settled(server, "PAUSED")
    make.delete_server(server)
    assert server.id not in cloud.host_contents("host-1")


def test_a_vm_reboots_softly_and_hard_and_is_rebuilt(cloud, make, zone):
    compute, server = cloud.owner.compute, guests.VM.start(make, zone, COUNT_BOOTS)
    cloud.console_with(server, "boot 1")

    for boot, how in enumerate(("SOFT", "HARD"), 2):
        compute.reboot_server(server, how)
        assert cloud.console_with(server, f"boot {boot}").count("shutting down") == 1
        cloud.settled(server, "ACTIVE")
    compute.rebuild_server(server.id, server.image.id)
    cloud.settled(server, "ACTIVE")

    assert "boot 2" not in cloud.console_with(server, "boot 1")


@both
def test_a_rescue_system_sees_the_servers_own_disk(cloud, make, zone, kind):
    script = f"""
        [ -b /dev/vdc ] && mkdir /rescued && mount /dev/vdb /rescued
        if [ -d /rescued ]; then echo x >>/rescued/boots; sync; echo mended; exit; fi
        {COUNT_BOOTS}
    """
    compute, server = cloud.owner.compute, kind.start(make, zone, script)
    cloud.console_with(server, "boot 1")

    compute.rescue_server(server)
    cloud.settled(server, "RESCUE")
    cloud.console_with(server, "mended")
    compute.unrescue_server(server)

    cloud.settled(server, "ACTIVE")
    assert "boot 2" not in cloud.console_with(server, "boot 3")


@both
def test_a_snapshot_of_a_running_server_boots_again(cloud, make, zone, kind):
    server = kind.start(make, zone, f"{COUNT_BOOTS}\n{TICK}")
    cloud.console_with(server, "boot 1")

    image = cloud.owner.compute.create_server_image(server, unique("copy"), wait=True)
    make.cleanup.callback(cloud.owner.image.delete_image, image.id)
    copy = make.running(
        zone, image=image.id, flavor=make.flavor(ram=256, disk=2), script=COUNT_BOOTS
    )

    assert "owner 1234:567, boot 2" in cloud.console_with(copy, "boot ")
    cloud.console_with(server, f"tick {len(ticks(cloud, server)) + 2}")


@both
def test_a_shelved_server_leaves_its_host_and_comes_back_with_its_disk(cloud, make, zone, kind):
    compute, server = cloud.owner.compute, kind.start(make, zone, COUNT_BOOTS)
    cloud.console_with(server, "boot 1")

    compute.shelve_server(server)
    cloud.settled(server, "SHELVED_OFFLOADED")
    assert server.id not in cloud.host_contents("host-1")
    compute.unshelve_server(server)

    assert cloud.settled(server, "ACTIVE").addresses == server.addresses
    assert "owner 1234:567, boot 2" in cloud.console_with(server, "boot ")


@both
@pytest.mark.in_ci("container")
def test_the_serial_console_is_interactive_through_novas_proxy(cloud, make, zone, kind):
    script = 'echo listening; while read -r line </dev/console; do echo "heard $((line * 2))"; done'
    server = kind.start(make, zone, script)
    cloud.console_with(server, "listening")
    url = cloud.owner.compute.create_server_remote_console(
        server, protocol="serial", type="serial"
    ).url

    with client.connect(url, subprotocols=["binary"], proxy=None) as console:
        console.send(b"21\n")
        heard = b""
        while b"heard 42" not in heard:
            heard += console.recv(30)

    assert b"listening" not in heard


def test_a_console_is_shut_to_a_connection_that_is_not_the_proxys(cloud, make, zone):
    server = make.running(zone, script=TICK)
    cloud.console_with(server, "tick 1")
    url = cloud.owner.compute.create_server_remote_console(
        server, protocol="serial", type="serial"
    ).url
    found = cloud.admin.compute.get(f"/os-console-auth-tokens/{url[-36:]}", microversion="2.31")
    console = found.json()["console"]

    with socket.create_connection((console["host"], console["port"]), 30) as stranger:
        if not IS_NOVA_33:
            stranger.sendall(b"\r\n\r\n")
        assert stranger.recv(12) in (b"", b"HTTP/1.1 403")


@pytest.mark.skipif(IS_NOVA_33, reason="Its proxy takes no path. A unit test has its ports.")
def test_the_workers_console_port_refuses_an_unsigned_path(cloud, make, zone):
    server = make.running(zone)
    cloud.owner.compute.create_server_remote_console(server, protocol="serial", type="serial")
    listening = cloud.run("exec", "--", "ss", "-Hltnp")
    ports = map(int, re.findall(r"127.0.0.1:(\d+) .*nova-nested-com", listening))
    serial, graphical = set(ports) - {layout.MONITOR_PORTS["compute"]}

    for port in (serial, graphical):
        with socket.create_connection(("127.0.0.1", port)) as worker:
            worker.sendall(f"CONNECT /{server.id}/{'0' * 64} HTTP/1.1\r\n\r\n".encode())
            assert b" 403 " in worker.recv(100)


@both
def test_diagnostics_show_what_a_server_uses(cloud, make, zone, kind):
    server = kind.start(make, zone, "busybox ping -c 3 -i 0.2 198.51.100.1; echo finished")
    cloud.console_with(server, "finished")

    shown = cloud.admin.compute.get(f"/servers/{server.id}/diagnostics", microversion="2.48").json()

    assert shown["cpu_details"][0]["time"] > 0
    assert shown["memory_details"]["maximum"] == kind.ram
    assert shown["nic_details"][0]["rx_packets"] >= 3


@pytest.mark.parametrize(
    ("kind", "script"),
    [
        (guests.VM, "busybox poweroff"),
        (guests.VM, "echo c >/proc/sysrq-trigger"),
        (guests.CONTAINER, "poweroff -f"),
        (guests.CONTAINER, "mount -t tmpfs t /tmp; cat /dev/zero >/tmp/f"),
    ],
    ids=["vm-off", "vm-crash", "container-off", "container-memory"],
)
def test_a_guest_that_ends_by_itself_shows_as_shut_off(cloud, make, zone, kind, script):
    # Every process but init is spared, as if init had been the one to use the memory.
    ending = "echo 1000 >/proc/1/oom_score_adj; sleep 2; echo ending"
    server = kind.start(make, zone, f"{ending}; {script}")
    cloud.console_with(server, "ending")

    assert cloud.settled(server, "SHUTOFF", seconds=30).power_state == 4


@both
def test_the_key_pair_metadata_and_hostname_reach_the_guest(cloud, make, zone, kind):
    key = guests.PUBLIC_KEY
    pair = cloud.owner.compute.create_keypair(name=unique("key"), public_key=key)
    make.cleanup.callback(cloud.owner.compute.delete_keypair, pair)
    script = "cat /config-drive/*/latest/meta_d* /run/config-drive/*/latest/meta_d*; echo finished"

    server = kind.start(make, zone, script, key_name=pair.name, metadata={"role": "db"})

    log = cloud.console_with(server, "finished")
    assert all(each in log for each in (key, '"role": "db"', f"init: {server.name} is up"))


def test_a_port_is_plugged_into_a_running_vm_and_out_again(cloud, make, nets, zone):
    script = "while sleep 0.5; do echo cards $(cat /sys/class/net/eth*/address | wc -l); done"
    compute, server = cloud.owner.compute, guests.VM.start(make, zone, script)
    cloud.console_with(server, "cards 1")

    added = compute.create_server_interface(server, net_id=cloud.network.id)
    cloud.console_with(server, "cards 2")
    compute.delete_server_interface(added.port_id, server=server)

    until(lambda: cloud.console(server).endswith("cards 1\n"))
    until(lambda: len(list(cloud.owner.network.ports(device_id=server.id))) == 1)
