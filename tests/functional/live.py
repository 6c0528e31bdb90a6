"""A VM that notices any harm to its disks or its connection, and ways to move it."""

import contextlib
import json
import socket
import subprocess
import sys

from tests.functional import harness, volumes
from tests.functional.harness import until
from tests.functional.networks import Networks, address

# Writes blocks that depend on their number to each disk. Asked on port 7, it reads them all back.
GUEST = """python3 -u - /ring {more} <<'END'
import hashlib, itertools, mmap, os, socket, sys, threading, time

def block(number):
    return hashlib.sha256(b"%d" % number).digest() * 512

def check():
    page = mmap.mmap(-1, 16384)
    with turn:
        for disk, earlier in itertools.product(disks, range(max(last - 1023, 1), last + 1)):
            os.preadv(disk, [page], earlier % 1024 * 16384)
            if page[:] != block(earlier):
                return b"block %d is wrong" % earlier
        return b"whole to %d" % last

def echo(peer):
    while data := peer.recv(100):
        peer.sendall(check() if data == b"check" else data)

def serve(listening):
    while True:
        threading.Thread(target=echo, args=listening.accept()[:1]).start()

disks = [os.open(each, os.O_RDWR | os.O_CREAT | os.O_DIRECT) for each in sys.argv[1:]]
page, turn, last = mmap.mmap(-1, 16384), threading.Lock(), 0
threading.Thread(target=serve, args=[socket.create_server(("", 7))], daemon=True).start()
while True:
    with turn:
        page[:] = block(last + 1)
        for disk in disks:
            os.pwrite(disk, page, (last + 1) % 1024 * 16384)
        last += 1
    print("wrote", last)
    time.sleep(0.1)
END
echo write failed"""
# Holds one connection. For each line of input it says the longest silence since the last, and what
# the guest found on its disks.
PEER = """
import select, socket, sys, time
guest = socket.create_connection((sys.argv[1], 7), 600)
last, longest = time.monotonic(), 0
for number in range(10**9):
    guest.sendall(sent := b"%d" % number)
    assert guest.recv(100) == sent
    longest, last = max(longest, time.monotonic() - last), time.monotonic()
    if select.select([sys.stdin], [], [], 0.05)[0]:
        if not sys.stdin.readline():
            break
        guest.sendall(b"check")
        print(f"{longest:.3f}", guest.recv(100).decode(), flush=True)
        last, longest = time.monotonic(), 0
"""
OVER = ("completed", "failed", "error", "cancelled")


class Witness:
    """A VM that runs GUEST, and a peer of it in a container, on a test host or in the lab."""

    def __init__(self, make, zone, disks="", peer=None, size=None, on=None, **fields):
        self.cloud = cloud = make.cloud
        flavor, script = make.flavor(ram=256, disk=2, **size or {}), GUEST.format(more=disks)
        fields = fields if "security_groups" in fields else fields | reachable(make)
        self.server = make.running(zone, image="debian-vm", flavor=flavor, script=script, **fields)
        cloud.console_with(self.server, "wrote 2", 300)
        self.first_machine = cloud.machine_of(self.server)
        where = ("on", peer, "--") if peer else ("exec", "--")
        if peer and not isinstance(peer, str):
            pid = cloud.on(machine := cloud.machine_of(peer), "cat", harness.process_file(peer))
            where = ("on", machine, "--", "nsenter", "--net", "--target", pid.split()[0])
        words = (*where, sys.executable, "-c", PEER, address(self.server, on=on))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._peer = subprocess.Popen(**harness.lab_command(cloud.lab.folder, *words), **pipes)
        make.cleanup.enter_context(self._peer)
        make.cleanup.callback(self._peer.terminate)
        self.check()

    def check(self):
        """It runs once, where Nova says. Return its longest silence since the last check."""
        cloud, server = self.cloud, self.server
        volumes.goes_on(cloud, server)
        print(file=self._peer.stdin, flush=True)
        silence, _, verdict = self._peer.stdout.readline().partition(" ")
        assert verdict.startswith("whole to"), verdict or "the connection has broken"
        until(lambda: len(copies(cloud, server)) == 1, 120)
        return float(silence)


def reachable(make):
    return {"security_groups": [{"name": Networks(make).open_group().id}]}


def copies(cloud, server):
    """Its QEMU processes and its folders, on any host, whichever are more."""
    processes = cloud.run("exec", "--", "pgrep", "-f", f"^qemu-system.*{server.id}", ok=None)
    folders = list(cloud.lab.run.glob(f"hosts/*/state/servers/{server.id}"))
    return max(processes.split(), folders, key=len)


def start(cloud, server, host=None, **more):
    """Return how many migrations it had before."""
    before, asked = len(moves(cloud, server)), {"host": host, "block_migration": "auto", **more}
    path, body = f"/servers/{server.id}/action", {"os-migrateLive": asked}
    cloud.admin.compute.post(path, json=body, microversion="2.67", raise_exc=True)
    return before


def moves(cloud, server):
    """Oldest first."""
    found = cloud.admin.compute.get(
        f"/os-migrations?instance_uuid={server.id}", microversion="2.59"
    )
    return sorted(found.json()["migrations"], key=lambda each: each["id"])


def outcome(cloud, server, before, seconds=300):
    until(lambda: [m for m in moves(cloud, server)[before:] if m["status"] in OVER], seconds)
    cloud.settled(server, seconds=seconds)
    return moves(cloud, server)[before]["status"]


def migrate(cloud, server, host=None):
    source = cloud.server(server).compute_host
    assert outcome(cloud, server, start(cloud, server, host)) == "completed", cloud.errors(server)
    assert cloud.server(server).compute_host != source


def migrate_cold(cloud, server):
    cloud.admin.compute.migrate_server(server)
    cloud.settled(server, "VERIFY_RESIZE", 400)
    cloud.admin.compute.confirm_server_resize(server)
    cloud.settled(server, "ACTIVE")


def connect(server, port):
    def attempt():
        with contextlib.suppress(OSError):
            return socket.create_connection((address(server), port), 120)

    return until(attempt, 120)


def pretend_platform(cloud, server, **changes):
    """As if the VM had been started on another kind of host."""
    file = cloud.state(cloud.machine_of(server)) / "servers" / server.id / "platform.json"
    booted = json.loads(file.read_text())
    file.write_text(json.dumps(booted | {"platform": booted["platform"] | changes}))
