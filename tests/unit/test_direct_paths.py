"""Real packets on the direct paths. test_direct_hostile.py has what a peer's root can try."""

import contextlib
import os
import shutil
import signal
import socket
from pathlib import Path

import pytest

from nova_nested.agent.network import devices
from nova_nested.agent.network.direct import ruleset
from nova_nested.agent.system import commands
from nova_nested.protocol.messages import Policy, SetDirectPaths
from tests.unit import direct_site, frames
from tests.unit.direct_site import CLIENT, OPEN, OTHER_NETWORK, SERVER, SHUT, eventually, passes

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not commands.find("nft"), reason="It needs root and nftables."
)
both_places = pytest.mark.parametrize("hosts", [1, 2], ids=["one host", "two hosts"])


@pytest.fixture
def site(tmp_path):
    with contextlib.ExitStack() as cleanup:
        yield direct_site.Site(cleanup, tmp_path)


def pair(site, hosts):
    """A client that takes no connection, and a server."""
    for _ in range(hosts):
        site.host()
    return site.guest(site.hosts[0], CLIENT), site.guest(site.hosts[-1], SERVER)


@both_places
def test_two_ports_find_each_other_and_keep_to_their_rules_without_the_cloud(site, hosts):
    client, server = pair(site, hosts)
    with site.without(site.cloud):
        assert not client.reaches(server)

        site.connect()

        for address in (server.ip, server.ip6):
            own, other = client.connect(server, address)
            assert passes(own, other, 3_000_000)
            assert passes(other, own, 3_000_000)
            assert not client.reaches(server, address, SHUT)
        assert not server.reaches(client)
    assert (site.hosts[0].peering_pid() is None) == (hosts == 1)


@both_places
def test_fragments_their_replies_and_errors_pass(site, hosts):
    client, server = pair(site, hosts)
    site.connect()
    with site.without(site.cloud):
        for family, address in ((socket.AF_INET, server.ip), (socket.AF_INET6, server.ip6)):
            asking = client.socket(family, socket.SOCK_DGRAM)
            asking.connect((address, OPEN))
            with server.listen(kind=socket.SOCK_DGRAM) as answering:
                asking.send(question := os.urandom(5000))
                answering.sendto(*answering.recvfrom(9000))
                assert asking.recv(9000) == question
            asking.send(b"anyone?")
            with pytest.raises(ConnectionRefusedError):
                asking.recv(9)


def test_every_other_frame_gets_to_the_cloud_as_it_was_sent(site):
    client, server = pair(site, 2)
    ordinary = site.guest(site.hosts[0])
    site.guests.remove(ordinary)
    site.connect()
    pair_address, stranger = (client.mac, "10.1.0.99"), ("02:00:00:00:00:09", client.ip)
    everyone = (frames.EVERYONE, client.ip)
    sent = [
        frames.datagram(client.v4, server.v4, SHUT),
        frames.datagram(client.v6, server.v6, SHUT),
        frames.datagram(client.v4, ordinary.v4, OPEN),
        frames.datagram(client.v4, (server.mac, "10.9.0.1"), OPEN),
        frames.datagram(pair_address, server.v4, OPEN),
        frames.datagram(stranger, server.v4, OPEN),
        frames.datagram(client.v4, server.v4, 68, from_port=67),
        frames.arp_reply(client.v4, server.v4, claimed=pair_address),
        frames.arp_reply(client.v4, everyone),
        frames.advertisement(client.v6, server.v6, "fd00:1::99"),
        frames.router_advertisement((client.mac, client.link_local), server.v6),
    ]
    carrier = site.hosts[0].socket(socket.AF_PACKET, socket.SOCK_RAW)
    carrier.bind((devices.carrier_name_of(client.id), 3))
    wire, direct = client.wire(), frames.datagram(client.v4, server.v4, OPEN)

    for each in (direct, *sent):
        wire.send(each)

    relayed = []
    while not set(relayed) >= set(sent):
        relayed.append(carrier.recv(9000))
    assert direct not in relayed
    assert client.reaches(ordinary, seconds=20)
    assert client.reaches(ordinary, ordinary.ip6, seconds=20)


@both_places
def test_a_connection_that_began_through_the_cloud_goes_on_directly(site, hosts):
    site.filter_in_cloud()
    client, server = pair(site, hosts)
    own, other = client.connect(server)

    site.connect()

    # No host has seen it opened, so only the cloud can let this in.
    assert passes(other, own)
    assert passes(own, other)
    with site.without(site.cloud):
        assert passes(other, own, 1_000_000)


@both_places
def test_a_reply_to_what_the_cloud_has_translated_goes_back_through_the_cloud(site, hosts):
    """As with OVN's load balancers, which keep the client's address. The groups allow anything."""
    client, server = pair(site, hosts)
    client.policy = server.policy = None
    site.connect()
    site.balance(client, server)

    with server.listen() as listening, server.listen(kind=socket.SOCK_DGRAM) as answering:
        own, asking = client.socket(), client.socket(socket.AF_INET, socket.SOCK_DGRAM)
        for each in (own, asking):
            each.connect((direct_site.BALANCER, OPEN))
        with listening.accept()[0] as other:
            assert passes(other, own)
            assert passes(own, other)
        asking.send(b"?")
        answering.sendto(*answering.recvfrom(9))
        assert asking.recv(9) == b"?"


def test_a_connection_that_was_opened_while_the_peer_was_away_goes_on_directly(site):
    client, server = pair(site, 2)
    with site.without(site.lan):
        site.tell()
        own, other = client.connect(server)
        assert passes(other, own)
        assert passes(own, other)

    site.connect()

    with site.without(site.cloud):
        assert passes(own, other)
        assert passes(other, own)


@pytest.mark.parametrize(
    "loss", ["table", "migration", "process", pytest.param("lan", marks=pytest.mark.slow)]
)
def test_a_client_that_only_listens_goes_on_through_the_cloud(site, loss):
    site.filter_in_cloud()
    client, server = pair(site, 1 if loss == "table" else 2)
    site.connect()
    with site.without(site.cloud):
        connections = [client.connect(server, each) for each in (server.ip, server.ip6)]
        assert all(passes(other, own) for own, other in connections)

    with contextlib.ExitStack() as meanwhile:
        if loss == "table":
            client.host.tell(SetDirectPaths())
        elif loss == "migration":
            server.host.ask(f"paths.keep_on_relay([{server.id!r}], Reason.MIGRATING)")
        elif loss == "process":
            meanwhile.enter_context(site.without(site.lan))
            for host in site.hosts:
                os.kill(pid := host.peering_pid(), signal.SIGKILL)
                eventually(
                    lambda h=host, old=pid: h.ask("paths.watch_process()") or h.peering_pid() != old
                )
        else:
            meanwhile.enter_context(site.without(site.lan))

        assert all(passes(other, own) for own, other in connections)
        assert client.host.connected() == set()

    if loss != "table":
        server.host.ask(f"paths.release([{server.id!r}])")
        with site.without(site.cloud):
            eventually(lambda: client.reaches(server))


def test_a_revoked_rule_ends_its_connections_in_both_directions(site):
    client, server = pair(site, 1)
    site.connect()
    with site.without(site.cloud):
        asking, answering = (each.listen(OPEN, socket.SOCK_DGRAM) for each in (client, server))

        def arrives(source, sink, guest, seconds=0.5):
            source.sendto(b"x", (guest.ip6, OPEN))
            sink.settimeout(seconds)
            with contextlib.suppress(TimeoutError):
                return bool(sink.recv(9))
            return False

        # What is refused leaves no state that would keep the other port from opening.
        assert not arrives(answering, asking, client)
        assert arrives(asking, answering, server, seconds=20)
        assert arrives(answering, asking, client, seconds=20)

        server.policy = CLIENT
        site.tell()

        assert not arrives(asking, answering, server)
        assert not arrives(answering, asking, client)


def test_a_stateless_port_gets_no_reply_without_a_rule_and_an_unfiltered_one_gets_all(site):
    client, server = pair(site, 1)
    client.policy, unfiltered = Policy(CLIENT.rules, stateful=False), site.guest(client.host, None)
    site.connect()

    with site.without(site.cloud):
        assert not client.reaches(server)
        assert server.reaches(unfiltered, port=SHUT, seconds=20)
        assert not unfiltered.reaches(server, port=SHUT)


def test_two_networks_with_the_same_addresses_share_no_frame_and_no_state(site):
    client, server = pair(site, 1)
    twins = [site.guest(client.host, CLIENT, OTHER_NETWORK, number) for number in (2, 3)]
    site.connect()
    wires = [each.wire() for each in (client, server, *twins)]
    question = frames.datagram(client.v4, server.v4, OPEN)
    answer = frames.datagram(server.v4, client.v4, 4000, from_port=OPEN)
    with site.without(site.cloud):
        wires[0].send(question)
        direct_site.heard_before(wires[1], question)

        wires[3].send(answer)

        wires[3].send(last := frames.arp_reply(server.v4, client.v4))
        assert answer not in direct_site.heard_before(wires[2], last)


def test_a_port_that_only_one_host_knows_of_stays_on_the_relay(site):
    client, server = pair(site, 2)
    site.connect()
    newcomer = site.guest(client.host, CLIENT)

    site.tell(client.host)

    assert newcomer.reaches(server, seconds=20)
    site.tell(server.host)
    with site.without(site.cloud):
        eventually(lambda: newcomer.reaches(server))


def test_paths_outlast_the_agent_a_flush_and_a_reboot_and_end_with_the_last_server(site):
    client, server = pair(site, 2)
    site.connect()
    host = server.host
    with site.without(site.cloud):
        own, other = client.connect(server)
        for each in site.hosts:
            each.stop_agent()
            each.run("nft flush ruleset")
        assert passes(other, own)
        host.ask("paths.follow_ports(is_thorough=True)")
        assert passes(other, own)
        assert not server.reaches(client)

        pid = host.peering_pid()
        server.unplug()
        assert (
            not Path(f"/proc/{pid}/cmdline").exists()
            or not Path(f"/proc/{pid}/cmdline").read_bytes()
        )
        assert host.run("ls /sys/class/net").split() == ["lan", "lo"]
        assert "nsfs" not in host.run(f"grep {host.config.run_dir} /proc/mounts || true")

        host.stop_agent()
        shutil.rmtree(host.config.run_dir / "direct")
        server.plug()
        eventually(lambda: client.reaches(server))


def test_a_vm_whose_flavor_limits_what_it_sends_stays_on_the_relay_until_it_stops(site):
    client, server = pair(site, 1)
    site.connect()

    client.limit_as_a_vm()

    assert client.reaches(server, seconds=20)
    with site.without(site.cloud):
        assert not client.reaches(server)
        client.unplug()
        client.plug()
        assert client.reaches(server, seconds=20)


def test_a_peers_tap_passes_the_first_frame_after_it_is_opened(site):
    client, server = pair(site, 2)
    site.tell(host := server.host)
    switch = f"Switch(Files(settings), {direct_site.NETWORK!r})"
    link = f"nsenter --net={host.ask(f'str({switch}.namespace)')} ip link set"
    wire, device = server.wire(), ruleset.peer_device(client.host.id)

    for _ in range(20):
        host.run(f"{link} {device} down; {link} {device} up")
        frame = frames.datagram(client.v4, server.v4, OPEN, os.urandom(8))
        host.ask(f"write_once({switch}.open_tap({client.host.id!r}), {bytes(10) + frame!r})")

        # This times out if the frame is lost.
        direct_site.heard_before(wire, frame)


def test_a_veth_that_another_program_deletes_is_made_again(site):
    client, server = pair(site, 1)
    site.connect()

    client.host.run(f"ip link delete {devices.switch_name_of(client.id)}")
    client.host.ask("paths.follow_ports()")

    with site.without(site.cloud):
        assert client.reaches(server, seconds=20)


def test_a_switch_that_cannot_be_made_leaves_its_ports_on_the_relay(site):
    client, server = pair(site, 1)
    site.connect()

    # nftables refuses two MACs for one address.
    server.ip, real = client.ip, server.ip
    site.tell()

    assert client.reaches(server, real, SHUT, seconds=20)
    assert "nd" not in [each[:2] for each in client.host.run("ls /sys/class/net").split()]
