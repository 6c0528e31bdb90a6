"""A whole tunnel with no worker, in a network namespace: a host's relay, a gateway, the service
and Open vSwitch. A packet socket stands for the guest, and another for the cloud's network."""

import contextlib
import ctypes
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import msgspec

from nova_nested.agent import config
from nova_nested.agent.link import identity
from nova_nested.agent.network import devices
from nova_nested.agent.state import stored
from nova_nested.common import conf as options
from nova_nested.common import pki, threads
from nova_nested.common.process import Process
from nova_nested.compute.host.meetings import Meetings
from nova_nested.db import engine, hosts, migrate, port_bindings, records, tunnels, zones
from nova_nested.lab import namespaces, ovn
from nova_nested.protocol import messages
from nova_nested.wiring import tunnel_rpc
from tests.unit import gateways, samples

WORKER, PORT, KEY = samples.an_id(7), samples.an_id(9), pki.new_key()
_NEW_NETWORK, _ETHER_TYPE, _RECEIVE_BUFFER = 0x40000000, 0x88B6, 33
_HEADER = b"\xff" * 6 + b"\x02guest" + _ETHER_TYPE.to_bytes(2)
_SETTINGS = """
[DEFAULT]
transport_url = fake:/
log_file = {folder}/service.log
[database]
connection = sqlite:///{folder}/db.sqlite
sqlite_synchronous = false
[tunnel]
host = north
state_dir = {folder}/state
monitor_port = 8000
[os_vif_ovs]
ovsdb_connection = unix:{folder}/db.sock
"""
# Orders come on its standard input, in place of the broker.
_SERVICE = """
import sys, msgspec
from nova_nested.common import threads
from nova_nested.tunnel import main
from nova_nested.wiring import tunnel_rpc
def listen(conf, refresh, connect):
    read = msgspec.json.Decoder(tunnel_rpc.StreamOrder).decode
    threads.start(lambda: [connect(read(line)) for line in sys.stdin])
    print("listening", flush=True)
tunnel_rpc.listen, main._REVIEW_SECONDS, main._PROBE_SECONDS = listen, 0.3, 0.1
main.main()
"""
_AGENT = """
import sys, msgspec
from nova_nested.agent import config
from nova_nested.agent.link import identity
from nova_nested.agent.network import tunnel_relay
from nova_nested.protocol import messages
settings, ticket = config.load(), msgspec.json.decode(sys.argv[1], type=messages.Ticket)
tunnel_relay.start(settings, identity.load(settings), ticket)
"""
_WITH_OWN_DEVICES = ("unshare", "--mount", "sh", "-ec", 'mount -t sysfs none /sys; exec "$@"', "-")


class Rig(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.host = folder, samples.host(key_fingerprint=_fingerprint())
        self.agent = config.Config(folder / "agent", folder / "run")
        self._environment = os.environ | {
            "OVS_RUNDIR": str(folder),
            config.FILE_VARIABLE: str(folder / "agent.conf"),
        }

    def build(self):
        self._enter_new_network()
        self._start_open_vswitch()
        self.gateway = self.enter_context(gateways.running())
        self.gateway.grants.note_gateways(WORKER, {})
        self.meetings = Meetings(self.gateway.grants, WORKER)
        self._write_records()
        self._join_host()
        self.callback(self._end_relays)
        self.start_service()
        self.connect(self.new_meeting())
        self.cloud = self._packet_socket("br-int")
        self.guest = self._packet_socket(devices.carrier_name_of(PORT))
        return self

    def run(self, *command):
        done = subprocess.run(command, env=self._environment, check=True, stdout=subprocess.PIPE)
        return done.stdout.decode()

    def start(self, *command, **pipes):
        process = self.enter_context(subprocess.Popen(command, env=self._environment, **pipes))
        self.callback(process.kill)
        return process

    def start_switch(self):
        self.switch = self.start("ovs-vswitchd", "-voff")

    def start_service(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self.service = self.start(*self._service_command(), **pipes)
        assert self.service.stdout.readline() == b"listening\n"

    def retire_service(self):
        end(self.service)
        self.run(*self._service_command(), "--retire")

    def restart_gateway(self):
        end(self.gateway.process)
        self.gateway.process = self.start(*self.gateway.process.args, stderr=subprocess.DEVNULL)

    def new_meeting(self):
        """The former one stays, as it does at another worker's gateway."""
        self.meetings._known.clear()
        return self.meetings.open(self.host.id, self.host.key_fingerprint, "north")

    def connect(self, meeting):
        """Do as a worker does."""
        self.meeting = meeting
        order = tunnel_rpc.StreamOrder(
            host_id=self.host.id,
            key_fingerprint=self.host.key_fingerprint,
            epoch=0,
            ticket=messages.Ticket(WORKER, meeting.for_service),
            gateway_url=f"wss://127.0.0.1:{self.gateway.port}",
            address=None,
            authorities=pki.Trust((self.gateway.authority,)).certificates_pem,
        )
        self.service.stdin.write(msgspec.json.encode(order) + b"\n")
        ticket = msgspec.json.encode(messages.Ticket(WORKER, meeting.for_host)).decode()
        self.run(*_WITH_OWN_DEVICES, sys.executable, "-c", _AGENT, ticket)

    def host_relays(self):
        found = map(Process.recall, self.agent.run_dir.glob("tunnel-*"))
        return sorted(each.pid for each in found if each)

    def service_relay(self):
        return Process(msgspec.json.decode(self._note().read_bytes())["pid"])

    def record(self):
        with self.database.transaction() as connection:
            return next(iter(tunnels.services(connection)), None)

    def send(self, source, count=1):
        mark = secrets.token_bytes(16)
        for _ in range(count):
            source.send(_HEADER + mark + bytes(1400))
        return mark

    def count(self, sink, mark, most, seconds):
        found, deadline = 0, time.monotonic() + seconds
        while found < most and time.monotonic() < deadline:
            with contextlib.suppress(TimeoutError):
                found += mark in sink.recv(2000)
        return found

    def passes(self, seconds=60):
        """Whether a frame gets through in each direction."""

        def one_passes(source, sink):
            with contextlib.suppress(OSError):
                return self.count(sink, self.send(source), 1, 1)

        ways = ((self.guest, self.cloud), (self.cloud, self.guest))
        return threads.poll(lambda: all(one_passes(*each) for each in ways), seconds)

    def _service_command(self):
        return sys.executable, "-c", _SERVICE, f"--config-file={self.folder}/service.conf"

    def _note(self):
        return self.folder / "state" / "relays" / f"{self.host.id}.json"

    def _enter_new_network(self):
        usual = self.enter_context(Path("/proc/thread-self/ns/net").open())  # noqa: SIM115
        assert not ctypes.CDLL(None).unshare(_NEW_NETWORK)
        self.callback(namespaces.set_namespace, usual.fileno())
        self.run("ip", "link", "set", "lo", "up")

    def _start_open_vswitch(self):
        database = self.folder / "conf.db"
        self.run("ovsdb-tool", "create", database, ovn.SWITCH_SCHEMA)
        self.start("ovsdb-server", database, f"--remote=punix:{self.folder}/db.sock", "-voff")
        assert threads.poll((self.folder / "db.sock").exists, 60)
        self.run("ovs-vsctl", "--retry", "--no-wait", "init")
        self.start_switch()
        self.run(
            "ovs-vsctl", "add-br", "br-int", "--", "set", "bridge", "br-int", "datapath_type=netdev"
        )
        self.run("ip", "link", "set", "br-int", "txqueuelen", "2000", "up")

    def _write_records(self):
        (file := self.folder / "service.conf").write_text(_SETTINGS.format(folder=self.folder))
        options.parse(conf := options.new(), ["--config-file", str(file)])
        self.database = engine.Database(conf)
        migrate.upgrade(self.database)
        self.binding = records.PortBinding(
            port_id=PORT,
            host_id=self.host.id,
            server_id=samples.an_id(8),
            port=messages.Port(id=PORT, mac="fa:16:3e:00:00:05", mtu=1500, attachment="tunnel"),
            device_owner="compute:edge",
            preserve=False,
            tunnel_host="north",
            tap=records.Tap(bridge="br-int", datapath="netdev"),
        )
        self.database.run(zones.add, samples.zone())
        self.database.run(hosts.add, self.host)
        self.database.run(port_bindings.add, self.binding)

    def _join_host(self):
        (self.agent.state_dir / "servers" / self.binding.server_id).mkdir(parents=True)
        self.agent.run_dir.mkdir()
        settings = f"[agent]\nstate_dir = {self.agent.state_dir}\nrun_dir = {self.agent.run_dir}\n"
        (self.folder / "agent.conf").write_text(settings)
        authority = self.gateway.authority
        certificate = authority.certify_host(self.host.id, KEY.public_key(), 60)
        authorities = pki.Trust((authority,)).certificates_pem
        who = identity.Identity(
            host_id=self.host.id,
            gateway_url=f"wss://127.0.0.1:{self.gateway.port}",
            token_digest="",
            key=pki.key_pem(KEY),
            credentials=messages.Credentials(pki.certificate_pem(certificate), authorities, 0),
            proxy="",
        )
        stored.write(identity.joined_file(self.agent), who)
        carrier = devices.carrier_name_of(PORT)
        self.run("ip", "tuntap", "add", "dev", carrier, "mode", "tap", "vnet_hdr")
        self.run("ip", "link", "set", carrier, "up")

    def _packet_socket(self, device):
        made = self.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_RAW))
        made.setsockopt(socket.SOL_SOCKET, _RECEIVE_BUFFER, 2**24)
        made.bind((device, _ETHER_TYPE))
        made.settimeout(0.1)
        return made

    def _end_relays(self):
        for pid in self.host_relays():
            os.kill(pid, signal.SIGKILL)
        with contextlib.suppress(OSError):
            self.service_relay().send(signal.SIGKILL)


def end(process):
    process.kill()
    process.wait()


def _fingerprint():
    return pki.key_fingerprint(KEY.public_key())
