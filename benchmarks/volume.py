"""A child's volume, beside QEMU's own NBD over TLS from the same host to the same volume."""

import contextlib
import dataclasses
import json
import re
import secrets
from collections.abc import Iterator
from typing import Any

from benchmarks import bench
from nova_nested.agent import config
from nova_nested.agent.volumes import sockets
from nova_nested.lab import layout
from nova_nested.protocol import messages
from tests.functional import harness, volumes

_MACHINE, _PORT, _ROUNDS = "host-1", 10809, 7
_MIB = 2**20


@dataclasses.dataclass(frozen=True)
class Load:
    """Requests of one size, one after another on the volume."""

    command: str
    size: int
    count: int
    at_once: int


_LOADS = {
    "Writing 256 MiB in sequence": Load("aio_write -P 7", _MIB, 256, 8),
    "Reading 256 MiB in sequence": Load("aio_read", _MIB, 256, 8),
    "2,000 writes of 4 KiB, one at a time": Load("aio_write -P 7", 4096, 2000, 1),
    "2,000 reads of 4 KiB, one at a time": Load("aio_read", 4096, 2000, 1),
}


def seconds(cloud: harness.Cloud, load: Load, target: list[str]) -> float:
    """By qemu-io's own clock, which leaves out connecting. A batch lasts as its slowest request."""
    starts, commands = range(0, load.count, load.at_once), []
    for start in starts:
        offsets = (number * load.size for number in range(start, start + load.at_once))
        commands += [*(f"-c{load.command} {each} {load.size}" for each in offsets), "-caio_flush"]
    said = cloud.on(_MACHINE, "qemu-io", "-f", "raw", "-t", "none", *commands, *target)
    taken = [1 / float(each) for each in re.findall(r"([\d.]+) ops/sec", said)]
    if len(taken) != load.count:
        raise RuntimeError(said[-500:])
    return sum(max(taken[start : start + load.at_once]) for start in starts)


@contextlib.contextmanager
def plain_nbd(cloud: harness.Cloud, rbd_name: str) -> Iterator[list[str]]:
    """A server on the gateway's machine. Gives what its client is to open."""
    folder = cloud.lab.machine(_MACHINE)
    (folder / "keys.psk").write_text(f"qemu:{secrets.token_hex(32)}\n")
    server = (
        f"qemu-nbd --object tls-creds-psk,id=tls,endpoint=server,dir={folder} --tls-creds tls "
        f"--persistent --cache none --format raw --bind {layout.GATEWAY_ADDRESS} --port {_PORT}"
    )
    address = {"type": "inet", "host": layout.GATEWAY_ADDRESS, "port": str(_PORT)}
    client = {"driver": "nbd", "server": address, "tls-creds": "tls"}
    with cloud.running("qemu-nbd", [*server.split(), rbd_name], ready=""):
        harness.until(lambda: f":{_PORT} " in cloud.run("exec", "--", "ss", "-Hltn"))
        yield [
            *("--object", "tls-creds-psk,id=tls,endpoint=client,dir=/run/host"),
            f"json:{json.dumps({'file': client})}",
        ]


def in_a_container(make: harness.Maker, zone: Any, volume: Any) -> dict[str, list[float]]:
    """A file on its filesystem, past the page cache. Reads would come from the host's own."""
    cloud, server = make.cloud, make.running(zone, block_device_mapping=[volumes.mapping(volume)])
    cloud.in_guest(server, "head -c 268435456 /dev/urandom >/data/file; sync")
    pid = cloud.on(_MACHINE, "cat", harness.process_file(server)).split()[0]
    target = [f"/proc/{pid}/root/data/file"]
    taken = {
        name: [seconds(cloud, load, target) for _ in range(_ROUNDS)]
        for name, load in _LOADS.items()
        if "write" in load.command
    }
    make.delete_server(server)
    return taken


def main() -> None:
    with bench.lab("--hosts", 1, "--nested", "--volumes") as make:
        cloud, zone, vols = make.cloud, make.zone(), volumes.Volumes(make)
        make.host(zone, _MACHINE)
        volume = vols.new(mount="/data")
        container = in_a_container(make, zone, volume)
        vols.wait(volume, "available")
        # An emulated guest would be all that is measured, so the client takes a paused VM's place.
        server = make.running(zone, image="debian-vm", flavor=make.flavor(ram=256, disk=2))
        cloud.owner.compute.pause_server(server)
        vols.attach(cloud.settled(server, "PAUSED"), volume)
        listening = sockets.of(config.Config())
        socket = listening.blockdev(server.id, messages.Volume(volume.id, 0), "")["server"]["path"]
        own = [f"nbd+unix:///{messages.NBD_EXPORT}?socket={socket}"]
        with plain_nbd(cloud, vols.rbd_name(volume)) as plain:
            for name, load in _LOADS.items():
                pairs = [[seconds(cloud, load, t) for t in (own, plain)] for _ in range(_ROUNDS)]
                ours, theirs = zip(*pairs, strict=True)
                bench.compare(f"{name}, as a VM", ours, theirs, 2)
                if name in container:
                    bench.compare(f"{name}, in a container", container[name], theirs, 2)


if __name__ == "__main__":
    main()
