"""A site for the direct paths: real agents' code, devices and packets, in namespaces of a test's.

Bare network namespaces play the guests. In place of each port's tap there is a veth to a bridge,
which plays Neutron's switch. The hosts share another bridge, their LAN.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import msgspec

from nova_nested.agent.config import Config
from nova_nested.agent.link import identity
from nova_nested.agent.network import devices
from nova_nested.agent.state import stored
from nova_nested.agent.state.server import Places
from nova_nested.agent.system import commands, netns
from nova_nested.agent.vm import vm_files
from nova_nested.common import threads
from nova_nested.protocol import messages
from nova_nested.protocol.hardware import Bandwidth, Hardware, Limits, Platform
from nova_nested.protocol.messages import DirectNetwork, DirectPort, Policy, Rule
from tests.unit import peers

NETWORK, OTHER_NETWORK = (str(uuid.uuid4()) for _ in range(2))
OPEN, SHUT = 80, 81
BALANCER = "10.1.0.200"
OUTWARD = (Rule("egress", 4), Rule("egress", 6))
CLIENT = Policy(OUTWARD)
SERVER = Policy((*OUTWARD, *(Rule("ingress", v, p, OPEN, OPEN) for v in (4, 6) for p in (6, 17))))
# Answers each line, which is Python, with its value.
AGENT = """
import json, logging, os, pathlib, sys, msgspec
from nova_nested.agent import config
from nova_nested.agent.container.runtime import ContainerRuntime
from nova_nested.agent.network import ports, tunnel
from nova_nested.agent.network.direct.paths import DirectPaths, Reason
from nova_nested.agent.network.direct.state import Files
from nova_nested.agent.network.direct.switch import Switch
from nova_nested.agent.state.server import Places
from nova_nested.common.process import Process
from nova_nested.agent.vm.runtime import VmRuntime
from nova_nested.protocol.messages import Port, SetDirectPaths
logging.basicConfig()
settings = config.Config(*map(pathlib.Path, sys.argv[1:]))
own, paths = ports.Ports({"tunnel": tunnel.TunnelAttachment(settings)}), DirectPaths(settings)
read = lambda kind, text: msgspec.json.decode(text, type=kind)
write_once = lambda tap, data: (os.write(tap, data), os.close(tap))
for line in sys.stdin:
    print(json.dumps(eval(line)), flush=True)
"""
# As a cloud's firewall does, it lets in only what it has seen opened.
STATEFUL = f"""
table inet neutron {{ chain forward {{ type filter hook forward priority 0;
    ct state established accept; th dport {OPEN} accept; meta l4proto {{ tcp, udp }} drop; }}; }}
"""


def eventually(check, seconds=30):
    assert threads.poll(check, seconds)


class Namespace:
    def __init__(self, cleanup):
        script = "mount -t sysfs sysfs /sys; ip link set lo up; echo; exec cat"
        command = ["unshare", "--net", "--mount", "sh", "-ec", script]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = cleanup.enter_context(subprocess.Popen(command, env=commands.ENVIRONMENT, **pipes))
        assert holder.stdout.readline()
        self.pid, self._cleanup = holder.pid, cleanup

    def run(self, script, feed=""):
        return commands.run("nsenter", "-n", "-m", "-t", self.pid, "sh", "-ec", script, feed=feed)

    def entered(self):
        return netns.entered(Path(f"/proc/{self.pid}/ns/net"))

    def socket(self, *kind):
        with self.entered():
            made = self._cleanup.enter_context(socket.socket(*kind))
        made.settimeout(20)
        return made


class Host(Namespace):
    def __init__(self, site, cleanup, folder, number):
        super().__init__(cleanup)
        self.machine, self.address = peers.Machine(number << 96), f"192.168.9.{number}"
        self.id, self.agent = self.machine.id, None
        self.config = Config(folder / f"state-{number}", folder / f"run-{number}")
        for each in (self.config.state_dir, self.config.run_dir):
            each.mkdir()
        stored.write(identity.joined_file(self.config), self.machine.who)
        site.lan.run(f"ip link add h{number} up master br0 type veth peer lan netns {self.pid}")
        self.run(f"ip address add {self.address}/24 dev lan; ip link set lan up")
        cleanup.callback(self.stop_agent)
        cleanup.callback(self.ask, "paths.forget()")

    def ask(self, line):
        """Have the agent do something. One is started if there is none."""
        if not self.agent:
            enter = ["nsenter", "-n", "-m", f"--wd={Path.cwd()}", "-t", str(self.pid)]
            command = [sys.executable, "-c", AGENT, self.config.state_dir, self.config.run_dir]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.agent = subprocess.Popen([*enter, *command], text=True, **pipes)
        print(line, file=self.agent.stdin, flush=True)
        return json.loads(self.agent.stdout.readline())

    def stop_agent(self):
        if self.agent:
            # This closes its pipes, and waits for it.
            with self.agent:
                pass
            self.agent = None

    def tell(self, table):
        self.ask(f"paths.set_table(read(SetDirectPaths, {msgspec.json.encode(table)!r}))")

    def connected(self):
        return set(self.ask("paths.connected_peers()"))

    def peering_pid(self):
        file = self.config.run_dir / "direct" / "process"
        return int(file.read_text().split()[0]) if file.exists() else None


class Guest(Namespace):
    def __init__(self, site, cleanup, host, number, policy, network):
        super().__init__(cleanup)
        self.site, self.host, self.policy, self.network = site, host, policy, network
        self.id, self.mac = str(uuid.uuid4()), f"fa:16:3e:00:00:{number:02x}"
        self.ip, self.ip6 = f"10.1.0.{number}", f"fd00:1::{number}"
        self.link_local = f"fe80::f816:3eff:fe00:{number:x}"
        self.v4, self.v6 = (self.mac, self.ip), (self.mac, self.ip6)
        addresses = (f"{self.ip}/24", f"{self.ip6}/64")
        port = messages.Port(self.id, self.mac, 1442, "tunnel", addresses=addresses)
        self._port = f"read(Port, {msgspec.json.encode(port)!r})"
        self.run("sysctl -qw net.ipv6.conf.default.accept_dad=0")
        self.plug()

    def plug(self):
        carrier, far = devices.carrier_name_of(self.id), f"c{uuid.uuid4().hex[:8]}"
        bridge = "br0" if self.network == NETWORK else "other"
        self.site.cloud.run(
            f"ip link add {far} up master {bridge} type veth peer {carrier} netns {self.host.pid}"
        )
        self.host.ask(f"ContainerRuntime.add_port(None, None, Process({self.pid}), {self._port})")
        self.host.ask(f"own.plug({self._port})")

    def unplug(self):
        self.host.ask(f"own.unplug({self._port})")

    def limit_as_a_vm(self):
        places = Places(self.host.config, self.id)
        places.folder.mkdir(parents=True)
        limited = Hardware(limits=Limits(outbound=Bandwidth(1000)))
        vm_files.note_boot(places, Platform((8, 2, 0), False, "pc", "qemu64"), limited)
        self.host.ask(
            f"VmRuntime(settings).shape_port(Places(settings, {self.id!r}), {self._port})"
        )

    def listen(self, port=OPEN, kind=socket.SOCK_STREAM):
        listening = self.socket(socket.AF_INET6, kind)
        listening.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        listening.bind(("::", port))
        if kind == socket.SOCK_STREAM:
            listening.listen()
        return listening

    def connect(self, server, address=None, port=OPEN, seconds=20):
        """Both ends of a TCP connection."""
        address = address or server.ip
        with server.listen(port) as listening:
            own = self.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
            own.settimeout(seconds)
            own.connect((address, port))
            other = self._cleanup.enter_context(listening.accept()[0])
        for each in (own, other):
            each.settimeout(30)
        return own, other

    def reaches(self, server, address=None, port=OPEN, seconds=0.5):
        try:
            own, other = self.connect(server, address, port, seconds)
        except OSError:
            self.run("ip neighbour flush all")
            return False
        with own, other:
            return passes(own, other) and passes(other, own)

    def wire(self):
        """A socket for raw frames on its interface."""
        raw = self.socket(socket.AF_PACKET, socket.SOCK_RAW)
        raw.bind(("eth0", 3))
        return raw


def passes(source, sink, size=5):
    sent = os.urandom(size)
    sending = threads.start(source.sendall, sent)
    with sink.makefile("rb") as received:
        is_whole = received.read(size) == sent
    sending.join()
    return is_whole


def heard_before(wire, last):
    """The frames that arrive until this one does, which was sent after them by the same way."""
    frames = []
    while True:
        frame, (_, _, kind, *_) = wire.recvfrom(65536)
        if frame == last:
            return frames
        if kind != socket.PACKET_OUTGOING:
            frames.append(frame)


class Site:
    def __init__(self, cleanup, folder):
        self._cleanup, self._folder, self.secret = cleanup, folder, peers.secret()
        self.cloud, self.lan, self.hosts, self.guests = (
            Namespace(cleanup),
            Namespace(cleanup),
            [],
            [],
        )
        for each in (self.cloud, self.lan):
            each.run(
                "sysctl -qw net.ipv6.conf.default.disable_ipv6=1; ip link add br0 up type bridge"
            )
        self.cloud.run("ip link add other type bridge")

    def host(self):
        self.hosts.append(Host(self, self._cleanup, self._folder, len(self.hosts) + 1))
        return self.hosts[-1]

    def guest(self, host, policy=SERVER, network=NETWORK, number=None):
        number = number or len(self.guests) + 2
        self.guests.append(Guest(self, self._cleanup, host, number, policy, network))
        return self.guests[-1]

    def table(self, host):
        networks = []
        for network in {each.network for each in self.guests if each.host is host}:
            guests = [each for each in self.guests if each.network == network]
            policies = list(dict.fromkeys(each.policy for each in guests if each.policy))
            ports = (
                DirectPort(
                    each.id,
                    None if each.host is host else each.host.id,
                    each.mac,
                    (each.ip, each.ip6, each.link_local),
                    policies.index(each.policy) if each.policy else None,
                )
                for each in guests
            )
            networks.append(DirectNetwork(network, tuple(ports), tuple(policies)))
        others = (each for each in self.hosts if each is not host)
        return messages.SetDirectPaths(tuple(networks), tuple(map(self.peer, others)))

    def peer(self, host):
        return host.machine.as_peer(self.secret, (host.address,))

    def tell(self, *hosts):
        """Send these hosts their tables, or else all."""
        for each in hosts or self.hosts:
            each.tell(self.table(each))

    def connect(self):
        self.tell()
        for each in self.hosts:
            eventually(lambda host=each: len(host.connected()) == len(self.hosts) - 1)

    def filter_in_cloud(self):
        self.cloud.run("ip link set br0 type bridge nf_call_iptables 1 nf_call_ip6tables 1")
        self.cloud.run("nft -f -", feed=STATEFUL)

    def balance(self, client, server):
        """Have the cloud give the server what the client sends to BALANCER."""
        client.run(f"ip neighbour replace {BALANCER} lladdr {server.mac} dev eth0")
        rewrites = f"ip daddr {BALANCER} ip daddr set {server.ip}; "
        rewrites += f"ip saddr {server.ip} ip saddr set {BALANCER};"
        chain = f"chain forward {{ type filter hook forward priority 0; {rewrites} }}"
        self.cloud.run("nft -f -", feed=f"table bridge balancer {{ {chain}; }}\n")

    @contextlib.contextmanager
    def without(self, way):
        """Without the `cloud` or the `lan`."""
        way.run("ip link set br0 down")
        try:
            yield
        finally:
            way.run("ip link set br0 up")
