"""Many fake hosts, which speak the real protocol over real TLS and run nothing.

They live in a process of their own, which takes the authority's file, and on stdin join tokens, or
the ID of a host with those of servers that it is to have.
"""

import asyncio
import contextlib
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import requests

from nova_nested.common import files
from nova_nested.lab import layout
from nova_nested.lab.pretender import Pretender
from nova_nested.protocol import messages
from tests.functional import harness

HOSTS_A_ZONE = 10
_AT_ONCE = 100
_LONGEST_WAIT = 1800


class Fleet:
    """Fake hosts in a process of their own, and their zones."""

    def __init__(self, make: harness.Maker, process: Any) -> None:
        self._make, self._process = make, process
        self.zones: list[Any] = []
        self.hosts: list[Any] = []

    @property
    def size(self) -> int:
        return len(self.hosts)

    def grow_to(self, size: int, zone: Any = None) -> None:
        """In that zone, or else in new ones."""
        while self.size < size:
            for _ in range(min(_AT_ONCE, size - self.size)):
                if not zone and not self.size % HOSTS_A_ZONE:
                    self.zones.append(self._make.zone())
                self.hosts.append(self._make.host(zone or self.zones[-1]))
                print(self.hosts[-1].join_token, file=self._process.stdin)
            self._process.stdin.flush()
            self.wait_until_ready(zone)

    def give(self, servers: Mapping[str, Sequence[str]]) -> None:
        """Have hosts say that they run these, by host ID."""
        for host_id, server_ids in servers.items():
            print(host_id, *server_ids, file=self._process.stdin, flush=True)

    def wait_until_ready(self, zone: Any = None) -> None:
        """Wait for that zone's hosts, or else for all of the owner's."""
        scope = {"zone_id": zone.id} if zone else {}
        ours, began = self._make.cloud.owner.nested_compute, time.monotonic()
        while any(
            next(ours.hosts(status=status, limit=1, **scope), None)
            for status in ("PENDING", "UNAVAILABLE", "ERROR")
        ):
            if time.monotonic() - began > _LONGEST_WAIT:
                raise RuntimeError("Not all the hosts became READY.")
            time.sleep(0.5)


@contextlib.contextmanager
def launched(make: harness.Maker) -> Iterator[Fleet]:
    command = [sys.executable, "-m", __spec__.name, make.cloud.lab.data / "pki" / "ca.crt"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as process:
        yield Fleet(make, process)


def gauge(name: str, port: int = layout.MONITOR_PORTS["compute"]) -> int:
    """Zero for one that has not been counted yet."""
    text = requests.get(f"http://127.0.0.1:{port}/metrics", timeout=60).text
    return sum(int(float(each)) for each in re.findall(rf"^{re.escape(name)} (.+)", text, re.M))


async def _serve(authorities: str) -> None:
    hosts: dict[str, Pretender] = {}
    serving = []
    while words := (await asyncio.to_thread(sys.stdin.readline)).split():
        if host := hosts.get(words[0]):
            host.servers |= dict.fromkeys(words[1:], messages.Power.RUNNING)
            await host.announce_change()
            continue
        high, low = divmod(len(hosts), 250)
        host = Pretender(words[0], authorities, f"127.77.{high}.{low + 1}")
        hosts[host.invitation.host_id] = host
        await host.join()
        serving.append(asyncio.create_task(host.keep_serving()))


if __name__ == "__main__":
    files.raise_open_limit()
    asyncio.run(_serve(Path(sys.argv[1]).read_text()))
