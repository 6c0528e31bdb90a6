"""A move of 1 GiB through the gateway, beside socat relaying those bytes over TLS."""

import contextlib
import itertools
import sqlite3
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks import bench, meters
from nova_nested.common import pki
from nova_nested.lab import layout, machines
from tests.functional import harness, transfers

_MACHINES = ("host-1", "host-2")
_BYTES, _ROUNDS, _PORT = 2**30, 3, 9443
_BUFFERS = {"its default buffer": 8192, "a buffer of 256 KiB": 262144}


def relay(cloud: harness.Cloud, server: Any, buffer: int) -> float:
    """From the server's host to a file on the other's disk, through the gateway's machine."""
    source = cloud.machine_of(server)
    (sink,) = set(_MACHINES) - {source}
    socat = ("socat", "-u", "-b", buffer)
    made, key = pki.Authority.create(), cloud.lab.machine(sink) / "socat.pem"
    key.write_text(pki.key_pem(made.key) + pki.certificate_pem(made.certificate))
    listen = f"OPENSSL-LISTEN:{_PORT},reuseaddr,verify=0,cert="
    onward = f"OPENSSL:{machines.address(sink)}:{_PORT},verify=0"
    hops = (
        ("on", sink, "--", *socat, f"{listen}/run/host/{key.name}", "CREATE:/run/host/copy"),
        ("exec", "--", *socat, f"{listen}{key}", onward),
    )
    running = [subprocess.Popen(**harness.lab_command(cloud.lab.folder, *each)) for each in hops]
    for where in (("on", sink), ("exec",)):
        harness.until(lambda at=where: f":{_PORT} " in cloud.run(*at, "--", "ss", "-Hltn"))
    data = f'/proc/$(cut -d " " -f 1 {harness.process_file(server)})/root/data'
    send = f"{' '.join(map(str, socat))} {data} OPENSSL:{layout.GATEWAY_ADDRESS}:{_PORT},verify=0"
    started = float(cloud.on(source, "sh", "-ec", f"date +%s.%N; {send}"))
    for each in running:
        each.wait()
    copy = cloud.lab.machine(sink) / "copy"
    written = copy.stat()
    copy.unlink()
    if written.st_size != _BYTES:
        raise RuntimeError("socat did not relay all the bytes.")
    return written.st_mtime - started


def move(cloud: harness.Cloud, server: Any, flavor_id: str | None = None) -> float:
    """From the request until VERIFY_RESIZE. Watches Nova's database, which costs the least."""
    query = "SELECT vm_state, task_state FROM instances WHERE uuid = ?"
    with contextlib.closing(sqlite3.connect(cloud.lab.data / "nova-cell1.sqlite")) as cell:
        started = time.monotonic()
        if flavor_id:
            cloud.admin.compute.resize_server(server, flavor_id)
        else:
            cloud.admin.compute.migrate_server(server)
        while (state := cell.execute(query, [server.id]).fetchall()[0])[1]:
            time.sleep(0.05)
    if state[0] != "resized":
        raise RuntimeError(f"The move ended as {state}.")
    return time.monotonic() - started


def confirm(cloud: harness.Cloud, server: Any) -> None:
    cloud.admin.compute.confirm_server_resize(server)
    cloud.settled(server, "ACTIVE")


@contextlib.contextmanager
def sampling(measure: Callable[[], float], into: list[float]) -> Iterator[None]:
    is_over = threading.Event()

    def sample() -> None:
        while not is_over.wait(0.25):
            into.append(measure())

    (thread := threading.Thread(target=sample)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def main() -> None:
    with bench.lab("--hosts", 2) as make:
        cloud, zone = make.cloud, make.zone()
        for machine in _MACHINES:
            make.host(zone, machine)
            transfers.close_port(make, machine)
        neighbours = itertools.cycle([make.running(zone, networks="none") for _ in _MACHINES])
        server = make.running(zone, flavor=make.flavor(disk=2))

        def call() -> float:
            started = time.monotonic()
            cloud.owner.compute.get_server_console_output(next(neighbours))
            return time.monotonic() - started

        def weigh() -> float:
            return meters.mebibytes(cloud, ["nested-compute"])

        empty = []
        for _ in range(_ROUNDS):
            empty.append(move(cloud, server))
            confirm(cloud, server)
        fill = f"head -c {_BYTES} /dev/urandom >/data; sync -f /data; md5sum /data"
        data, before = cloud.in_guest(server, fill), weigh()
        ours, theirs = [], {name: [] for name in _BUFFERS}
        for _ in range(_ROUNDS):
            for name, buffer in _BUFFERS.items():
                theirs[name].append(relay(cloud, server, buffer))
            ours.append(move(cloud, server))
            confirm(cloud, server)
        usual, busy, memory = [], [], []
        with sampling(call, usual):
            time.sleep(10)
        for measure, samples in ((call, busy), (weigh, memory), (call, busy)):
            with sampling(measure, samples):
                move(cloud, server)
            confirm(cloud, server)
        if cloud.in_guest(server, "md5sum /data") != data:
            raise RuntimeError("The data has changed.")
        for name, taken in theirs.items():
            bench.compare(f"A move, against socat with {name}", ours, taken, 2)
        bench.report(f"A move without the data: {statistics.median(empty):.1f} s")
        bench.compare("A call to either host, during a move and without", busy, usual, 2)
        bench.report(f"The slowest call during a move: {max(busy):.3f} s")
        bench.report(f"The worker: {before:.1f} MiB before, at most {max(memory):.1f} MiB in one")


if __name__ == "__main__":
    main()
