"""The longest stall of a writer and of a pinger while services restart or are away.

Arguments: the seconds of each absence, 300 by default, and then the names of some of the cases.
"""

import contextlib
import functools
import itertools
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import bench, targets
from tests.functional import harness, shop

_UNDISTURBED_SECONDS, _AFTER_SECONDS = 30, 10
# Both print the time of each success. They run on the host, in the container's files or network.
_WRITER = """
import os, sys, time
pid = open(sys.argv[1]).read().split()[0]
file = os.open(f"/proc/{pid}/root/data/probe", os.O_WRONLY)
while True:
    os.pwrite(file, os.urandom(4096), 0)
    os.fdatasync(file)
    print(time.time(), flush=True)
    time.sleep(0.02)
"""
_PINGER = """
import select, socket, struct, sys, time
out = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP)
while True:
    out.sendto(struct.pack("!BBHI", 8, 0, 0xF7FF, 0), (sys.argv[1], 0))
    time.sleep(0.05)
    while select.select([out], [], [], 0)[0]:
        if out.recv(99)[20] == 0:
            print(time.time(), flush=True)
"""


@contextlib.contextmanager
def probes(site: shop.Shop) -> Iterator[list[Path]]:
    """Run the writer and the pinger. Gives the files of their times."""
    cloud, process = site.cloud, harness.process_file(site.database)
    in_network = f'exec nsenter --net --target $(cut -d " " -f 1 {process}) "$@"'
    commands = {
        "writer": [sys.executable, "-c", _WRITER, process],
        "pinger": ["sh", "-c", in_network, "", sys.executable, "-c", _PINGER, shop.ROUTER],
    }
    cloud.in_guest(site.database, "touch /data/probe")
    with contextlib.ExitStack() as stack:
        for name, words in commands.items():
            on = ("on", cloud.machine_of(site.database), "--", *words)
            output = stack.enter_context(cloud.lab.log(name).open("w"))
            probe = subprocess.Popen(**harness.lab_command(cloud.lab.folder, *on), stdout=output)
            stack.enter_context(probe)
            stack.callback(probe.terminate)
            harness.until(cloud.lab.log(name).read_text)
        yield [cloud.lab.log(name) for name in commands]


def longest_stalls(files: list[Path], disturb: Callable[[], object]) -> list[float]:
    began = time.time()
    disturb()
    time.sleep(_AFTER_SECONDS)
    ended, longest = time.time(), []
    for file in files:
        times = [t for each in file.read_text().split("\n")[:-1] if began < (t := float(each))]
        longest.append(max(b - a for a, b in itertools.pairwise([began, *times, ended])))
    return longest


def cases(site: shop.Shop, seconds: float) -> Iterator[tuple[str, Callable[[], object]]]:
    cloud = site.cloud
    parts = ("api", "controller", "compute", "tunnel")
    services = {each: shop.copies(cloud, each) for each in parts}
    services |= {"broker": ["rabbitmq"], "database": ["mariadb"], "agent": list(site.machines)}

    def settle() -> None:
        for host in site.hosts:
            harness.until(functools.partial(cloud.listeners, host), 180)
            cloud.host_with(host, "READY", seconds=180)

    def restart(names: list[str]) -> None:
        for name in names:
            cloud.kill_agent(name) if name in site.machines else cloud.run("restart", name)
            time.sleep(3)
            settle()

    def be_away(names: list[str]) -> None:
        with shop.away(cloud, *names):
            time.sleep(seconds)
        settle()

    for part, names in (services | {"gateway": shop.copies(cloud, "gateway")}).items():
        yield f"{part}-restarts", functools.partial(restart, names)
    for part, names in services.items():
        yield f"{part}-away", functools.partial(be_away, names)
    yield "all-away", functools.partial(be_away, list(itertools.chain(*services.values())))


def main(seconds: float, wanted: list[str]) -> None:
    with bench.lab("--hosts", 2, "--redundant", "--volumes") as make:
        site = shop.Shop(make)
        with probes(site) as files:
            usual = longest_stalls(files, lambda: time.sleep(_UNDISTURBED_SECONDS))
            bench.report("undisturbed: writer {:.2f} s, pinger {:.2f} s".format(*usual))
            for name, disturb in cases(site, seconds):
                if not wanted or any(each in name for each in wanted):
                    writer, pinger = (
                        a - b for a, b in zip(longest_stalls(files, disturb), usual, strict=True)
                    )
                    bench.report(
                        f"{name}: writer {writer:+.2f} s, pinger {pinger:+.2f} s."
                        + targets.at_most(2 if "gateway" in name else 0.5, max(writer, pinger))
                    )


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 300, sys.argv[2:])
