"""What hosts cost the operator, beside a stock nova-compute. Arguments: the numbers of hosts.

The hosts are fakes that speak the real protocol over real TLS, and run nothing.
"""

import asyncio
import statistics
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks import bench
from nova_nested.lab import layout
from nova_nested.lab.pretender import Pretender
from tests.functional import harness

_OURS = ("nested-compute", "nested-gateway")
_SHARED = ("nova-conductor", "placement")
_IDLE_SECONDS = 60
_HOSTS_A_ZONE = 10


def usage(cloud: harness.Cloud, names: Sequence[str]) -> tuple[float, float]:
    """MiB of PSS, and seconds of CPU so far, of these services' process groups."""
    groups = ",".join((cloud.lab.pids / name).read_text().split()[0] for name in names)
    each = "grep ^Pss: /proc/$p/smaps_rollup; cat /proc/$p/stat"
    script = f"for p in $(pgrep -g {groups}); do {each}; done"
    lines = cloud.run("exec", "--", "sh", "-c", script).splitlines()
    ticks = (map(int, line.rpartition(")")[2].split()[11:13]) for line in lines[1::2])
    return sum(int(line.split()[1]) for line in lines[::2]) / 1024, sum(map(sum, ticks)) / 100


def idle(cloud: harness.Cloud, *groups: Sequence[str]) -> list[float]:
    """Percent of a core, for each group."""
    before, started = [usage(cloud, each)[1] for each in groups], time.monotonic()
    time.sleep(_IDLE_SECONDS)
    spent = [usage(cloud, each)[1] - start for each, start in zip(groups, before, strict=True)]
    return [100 * each / (time.monotonic() - started) for each in spent]


def one_real_host(make: harness.Maker, stock_memory: float) -> None:
    cloud, zone = make.cloud, make.zone()
    host = make.host(zone)
    make.adopt_host(host, "host-1")
    started = time.monotonic()
    cloud.agent("host-1", "join", host.join_token)
    cloud.host_with(host, "READY")
    print(f"Join to READY: {time.monotonic() - started:.1f} s")
    times = [[bench.time_create(make, each) for each in (zone, "nova")] for _ in range(8)]
    ours, fake = (statistics.median(each[1:]) for each in zip(*times, strict=True))
    print(f"Create: {ours:.2f} s, fake driver {fake:.2f} s, ratio {ours / fake:.2f}")
    rollup = cloud.on(
        "host-1", "grep", "^Pss:", f"/proc/{cloud.agent_status('host-1')['pid']}/smaps_rollup"
    )
    memory = int(rollup.split()[1]) / 1024
    print(f"Agent: {memory:.0f} MiB, 1/{stock_memory / memory:.1f} of a nova-compute")
    with cloud.agent_down("host-1"):
        started = time.monotonic()
        cloud.host_with(host, "UNAVAILABLE")
        print(f"Agent killed to host closed: {time.monotonic() - started:.1f} s")


def main(counts: Sequence[int]) -> None:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    with bench.lab() as make:
        cloud, stock = make.cloud, [layout.FAKE_COMPUTE]
        authorities = Path(cloud.lab.data, "pki/ca.crt").read_text()
        stock_memory = usage(cloud, stock)[0]
        stock_cpu, base_cpu = idle(cloud, stock, (*_OURS, *_SHARED))
        print(f"A stock nova-compute: {stock_memory:.0f} MiB, {stock_cpu:.2f}% of a core by itself")
        one_real_host(make, stock_memory)
        base_memory, hosts, links = usage(cloud, _OURS)[0], [], []
        for count in counts:
            started = time.monotonic()
            for number in range(len(hosts), count):
                if not number % _HOSTS_A_ZONE:
                    zone = make.zone()
                hosts.append(make.host(zone))
                source = f"127.77.{number // 250}.{number % 250 + 1}"
                fake = Pretender(hosts[-1].join_token, authorities, source)
                asyncio.run_coroutine_threadsafe(fake.join(), loop).result()
                links.append(asyncio.run_coroutine_threadsafe(fake.keep_serving(), loop))
            ready = cloud.owner.nested_compute.hosts
            harness.until(lambda n=count, r=ready: len(list(r(status="READY"))) > n, 3600)
            taken = time.monotonic() - started
            (cpu,) = idle(cloud, (*_OURS, *_SHARED))
            memory = (usage(cloud, _OURS)[0] - base_memory) / count
            print(
                f"{count} hosts, ready in {taken:.0f} s. Each: {memory:.2f} MiB, "
                f"1/{stock_memory / memory:.0f} of a nova-compute; "
                f"{(cpu - base_cpu) / count:.2f}% of a core. With none: {base_cpu:.2f}% in all"
            )


if __name__ == "__main__":
    main([int(each) for each in sys.argv[1:]] or [10, 100])
