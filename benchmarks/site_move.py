"""A move of 1 GiB between two hosts of a site, beside socat over TLS between them, and a resize."""

import statistics
import subprocess
from typing import Any

from benchmarks import bench, move, targets
from nova_nested.common import pki
from tests.functional import harness, networks

_MACHINES = ("host-1", "host-2")
_BYTES, _ROUNDS, _PORT = 2**30, 3, 9443
_BUFFERS = {"its default buffer": 8192, "a buffer of 256 KiB": 262144}


def socat(lan: networks.Lan, server: Any, buffer: int) -> tuple[float, float]:
    """The seconds until a file of the server's is on the other host, and until it is flushed."""
    cloud, source = lan.cloud, lan.cloud.machine_of(server)
    (sink,) = set(_MACHINES) - {source}
    made, folder = pki.Authority.create(), cloud.lab.machine(sink)
    (folder / "socat.pem").write_text(pki.key_pem(made.key) + pki.certificate_pem(made.certificate))
    receive = f"""cd /run/host
        socat -u -b {buffer} OPENSSL-LISTEN:{_PORT},reuseaddr,verify=0,cert=socat.pem CREATE:copy
        date +%s.%N; sync copy; date +%s.%N; stat -c %s copy; rm copy socat.pem"""
    data = f'/proc/$(cut -d " " -f 1 {harness.process_file(server)})/root/data'
    send = f"date +%s.%N; socat -u -b {buffer} {data} OPENSSL:{lan.address(sink)}:{_PORT},verify=0"
    command = harness.lab_command(cloud.lab.folder, "on", sink, "--", "sh", "-ec", receive)
    with subprocess.Popen(**command, stdout=subprocess.PIPE, text=True) as receiver:
        try:
            harness.until(lambda: f":{_PORT} " in cloud.on(sink, "ss", "-Hltn"))
            started = float(cloud.on(source, "sh", "-ec", send))
            written, flushed, size = map(float, receiver.communicate()[0].split())
        finally:
            receiver.terminate()
    if size != _BYTES:
        raise RuntimeError("socat did not send all the bytes.")
    return written - started, flushed - started


def main() -> None:
    with bench.any_lab("--hosts", 2) as make:
        cloud, zone = make.cloud, make.zone()
        lan = networks.Networks(make).lan(*_MACHINES, line=("--delay", 20))
        hosts = [make.host(zone, each) for each in _MACHINES]
        larger = cloud.admin.compute.find_flavor(make.flavor(disk=3)).id
        server = make.running(zone, flavor=make.flavor(disk=2), networks="none")
        empty = []
        for _ in range(2):
            empty.append(move.move(cloud, server))
            move.confirm(cloud, server)
        fill = f"head -c {_BYTES} /dev/urandom >/data; sync -f /data; md5sum /data"
        data = cloud.in_guest(server, fill)
        ours, on_line, theirs = [], [], {name: [] for name in _BUFFERS}
        for _ in range(_ROUNDS):
            for name, buffer in _BUFFERS.items():
                theirs[name].append(socat(lan, server, buffer))
            before = lan.bytes_on_line()
            ours.append(move.move(cloud, server))
            move.confirm(cloud, server)
            on_line.append(lan.bytes_on_line() - before)
        (idle,) = (h for h in hosts if h.compute_host != cloud.server(server).compute_host)
        cloud.owner.nested_compute.update_host(idle, disabled=True)
        cloud.host_with(idle, "DISABLED")
        resize = move.move(cloud, server, larger)
        move.confirm(cloud, server)
        if cloud.in_guest(server, "md5sum /data") != data:
            raise RuntimeError("The data has changed.")
        for name, taken in theirs.items():
            written, flushed = zip(*taken, strict=True)
            bench.compare(f"A move at a site, against socat with {name}", ours, written, 2)
            bench.compare("The same, with socat's file flushed as ours is", ours, flushed)
        bench.report(f"A move without the data: {statistics.median(empty):.1f} s")
        share = max(on_line) / _BYTES
        verdict = targets.at_most(1, 100 * share)
        bench.report(f"On the line, at most: {max(on_line)} bytes, {share:.3%}.{verdict}")
        bench.report(f"A resize from 2 to 3 GiB on the same host: {resize:.1f} s")


if __name__ == "__main__":
    main()
