"""Debian's PostgreSQL with local data, beside podman with a volume on the same disk.

python -m benchmarks.local_data [pgbench | update]
"""

import contextlib
import datetime
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks import bench, targets
from tests.functional import harness, postgres

_MACHINE, _PEER = "host-1", "host-2"
_ROUNDS, _SECONDS = 5, 4
_CONFIG = """
env: {POSTGRES_PASSWORD: secret, PGPASSWORD: secret}
healthcheck: {test: [CMD, pg_isready], interval: 1s, start_period: 120s}
"""
_STOPPING, _READY = "received fast shutdown request", "ready to accept connections"
# Podman's files go to the test host's own folder, which is on the disk that has the agent's.
_MOUNT = "mkdir -p /run/host/podman; mount --bind /run/host/podman /var/lib"
_PODMAN = """
    podman() {
        command podman --storage-driver overlay --cgroup-manager cgroupfs --events-backend none \\
            --runtime runc --network-config-dir /run/tmp/networks "$@"
    }
    start() {
        podman run --detach --name "$1" --network none --log-driver k8s-file \\
            --env POSTGRES_PASSWORD=secret --env PGPASSWORD=secret \\
            --volume data:/var/lib/postgresql/data "$2" >/dev/null
    }
"""


class Podman:
    """The peer. It has no network and no limits, which both only favour it."""

    def __init__(self, cloud: harness.Cloud, archives: Sequence[Path]) -> None:
        self._cloud, self._runs, self.images = cloud, 0, []
        self._holder = "/run/host/podman-mounts"
        # Its mounts have to last from one command to the next.
        hold = f"unshare --mount sh -c 'echo $$ >{self._holder}; exec sleep 9999'"
        cloud.on(_PEER, "sh", "-c", f"setsid {hold} </dev/null >/dev/null 2>&1 &")
        harness.until((cloud.lab.machine(_PEER) / "podman-mounts").exists)
        self._script(_MOUNT)
        for archive in archives:
            shutil.copy(archive, copy := cloud.lab.machine(_PEER) / "image.tar")
            pulled = self._script("podman pull --quiet oci-archive:/run/host/image.tar")
            self.images.append(pulled.split()[-1])
            copy.unlink()
        self._script(f"start run-0 {self.images[0]}")
        harness.until(lambda: _READY in self._log(0), 180)

    def exec(self, script: str) -> str:
        return self._script(f"podman exec run-{self._runs} sh -ec '{script}'")

    def update(self, image: str) -> float:
        old = self._runs
        self._runs += 1
        self._script(f"podman stop run-{old}; start run-{self._runs} {image}")
        harness.until(lambda: _READY in self._log(self._runs))
        return _downtime(self._log(old) + self._log(self._runs))

    def close(self) -> None:
        self._script("podman rm --all --force --time 0")
        self._cloud.on(_PEER, "sh", "-c", f"kill $(cat {self._holder}); rm {self._holder}")
        self._cloud.on(_PEER, "rm", "-rf", "/run/host/podman")

    def _log(self, run: int) -> str:
        return self._script(f"podman logs run-{run} 2>&1")

    def _script(self, script: str) -> str:
        enter = f'nsenter --mount --target $(cat {self._holder}) sh -ec "$0"'
        return str(self._cloud.on(_PEER, "sh", "-c", enter, f"{_PODMAN}\n{script}"))


def _downtime(log: str) -> float:
    """By PostgreSQL's own log: from its last request to stop until it next accepts connections."""

    def last(words: str) -> datetime.datetime:
        moment = re.findall(rf"(\d{{4}}-\S+ \S+) UTC .*{words}", log)[-1]
        return datetime.datetime.fromisoformat(moment)

    return (last(_READY) - last(_STOPPING)).total_seconds()


@contextlib.contextmanager
def _both(make: harness.Maker, versions: int) -> Iterator[tuple[Any, list[Any], Podman]]:
    cloud, zone = make.cloud, make.zone()
    make.host(zone, _MACHINE)
    with tempfile.TemporaryDirectory() as folder:
        archives = [postgres.archive(cloud, Path(folder))]
        if versions > 1:
            script = """umoci config --image oci:it --config.env VERSION=2
                skopeo --insecure-policy copy -q oci:oci:it oci-archive:second"""
            subprocess.run(["sh", "-ec", script], cwd=folder, check=True)
            archives.append(Path(folder, "second"))
        names = [make.image(each, hw_vm_mode="exe") for each in archives]
        flavor = make.flavor(vcpus=2, ram=1024, disk=4)
        server = make.request_server(zone, image=names[0], flavor=flavor, config=_CONFIG)
        podman = Podman(cloud, archives)
    with contextlib.closing(podman):
        cloud.settled(server, "ACTIVE", 300)
        cloud.console_with(server, _READY, 180)
        yield server, [cloud.owner.image.find_image(each) for each in names], podman


def pgbench(cloud: harness.Cloud, server: Any, podman: Podman) -> None:
    sides = (lambda script: cloud.exec(server, script), podman.exec)
    for run in sides:
        run("pgbench --initialize --scale 10 --quiet; psql -c checkpoint")
    for clients in (1, 8):
        load = f"pgbench --client {clients} --jobs {min(clients, 2)} --time {_SECONDS}"
        rounds = [
            [float(re.findall(r"tps = ([\d.]+)", run(load))[0]) for run in sides]
            for _ in range(_ROUNDS)
        ]
        ours, theirs = (statistics.median(each) for each in zip(*rounds, strict=True))
        ratios = [one / other for one, other in rounds]
        bench.report(
            f"pgbench with {clients} client(s): {ours:.0f} transactions a second against podman's "
            f"{theirs:.0f}, ratio {ours / theirs:.2f} ({min(ratios):.2f} to {max(ratios):.2f}; "
            f"medians of {_ROUNDS}).{targets.at_least(0.9, ours / theirs, *ratios)}"
        )


def update(cloud: harness.Cloud, server: Any, images: list[Any], podman: Podman) -> None:
    """Between two images. In the first round the host has yet to get the second one."""
    client, ours, theirs = cloud.owner.nested_compute, [], []
    for number in range(1, _ROUNDS + 1):
        client.wait_for_update(client.update_server(server, image=images[number % 2]), wait=600)
        ours.append(_downtime(cloud.console(server)))
        theirs.append(podman.update(podman.images[number % 2]))
    bench.compare("An update's downtime", ours, theirs)
    bench.report(
        f"To an image that the host lacked: {ours[0]:.3f} s. The worst: {max(ours):.3f} s."
        + targets.at_most(1.5 * statistics.median(theirs) + 1, max(ours))
    )


def main() -> None:
    parts = sys.argv[1:] or ["pgbench", "update"]
    with (
        bench.any_lab("--hosts", 2) as make,
        _both(make, 1 + ("update" in parts)) as (server, images, podman),
    ):
        if "update" in parts:
            update(make.cloud, server, images, podman)
        if "pgbench" in parts:
            pgbench(make.cloud, server, podman)


if __name__ == "__main__":
    main()
