"""Many fake hosts, which speak the real protocol over real TLS and run nothing.

They live in a process of their own, which takes the authority's file, and join tokens on stdin.
"""

import asyncio
import contextlib
import itertools
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import requests

from nova_nested.lab import layout
from nova_nested.lab.pretender import Pretender
from tests.functional import harness

HOSTS_A_ZONE = 10
_AT_ONCE = 100
_LONGEST_WAIT = 1800


class Fleet:
    """Fake hosts in a process of their own, and their zones."""

    def __init__(self, make: harness.Maker, process: Any) -> None:
        self._make, self._process = make, process
        self.zones: list[Any] = []
        self.size = 0

    def grow_to(self, size: int, zone: Any = None) -> None:
        """In that zone, or else in new ones."""
        while self.size < size:
            for _ in range(min(_AT_ONCE, size - self.size)):
                if not zone and not self.size % HOSTS_A_ZONE:
                    self.zones.append(self._make.zone())
                print(self._make.host(zone or self.zones[-1]).join_token, file=self._process.stdin)
                self.size += 1
            self._process.stdin.flush()
            self.wait_until_ready()

    def wait_until_ready(self) -> None:
        ours, began = self._make.cloud.owner.nested_compute, time.monotonic()
        while any(
            next(ours.hosts(status=status, limit=1), None)
            for status in ("PENDING", "UNAVAILABLE", "ERROR")
        ):
            if time.monotonic() - began > _LONGEST_WAIT:
                raise RuntimeError("Not all the hosts became READY.")
            time.sleep(1)


@contextlib.contextmanager
def launched(make: harness.Maker) -> Iterator[Fleet]:
    command = [sys.executable, "-m", __spec__.name, make.cloud.lab.data / "pki" / "ca.crt"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as process:
        yield Fleet(make, process)


def gauge(name: str, port: int = layout.MONITOR_PORTS["compute"]) -> int:
    lines = requests.get(f"http://127.0.0.1:{port}/metrics", timeout=60).text.splitlines()
    return next(int(float(each.split()[1])) for each in lines if each.startswith(f"{name} "))


async def _serve(authorities: str) -> None:
    hosts = []
    for number in itertools.count():
        if not (token := await asyncio.to_thread(sys.stdin.readline)):
            return
        host = Pretender(token.strip(), authorities, f"127.77.{number // 250}.{number % 250 + 1}")
        await host.join()
        hosts.append(asyncio.create_task(host.keep_serving()))


if __name__ == "__main__":
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    asyncio.run(_serve(Path(sys.argv[1]).read_text()))
