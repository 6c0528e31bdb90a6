"""A child's volume, beside QEMU's own NBD over TLS from the same host to the same volume."""

import contextlib
import json
import re
import secrets
from collections.abc import Iterator
from typing import Any

from benchmarks import bench
from nova_nested.lab import layout
from nova_nested.protocol import messages
from tests.functional import harness, volumes

_MACHINE, _PORT, _ROUNDS = "host-1", 10809, 7
_SEQUENTIAL, _SMALL = "-s 1M -c 256 -d 8", "-s 4k -S 64k -c 2000 -d 1"
_LOADS = {
    "Writing 256 MiB in sequence": f"{_SEQUENTIAL} -w --pattern 7",
    "Reading 256 MiB in sequence": _SEQUENTIAL,
    "2,000 writes of 4 KiB, one at a time": f"{_SMALL} -w --pattern 7",
    "2,000 reads of 4 KiB, one at a time": _SMALL,
}


def seconds(cloud: harness.Cloud, load: str, target: list[str]) -> float:
    said = cloud.on(_MACHINE, "qemu-img", "bench", *load.split(), *target)
    return float(re.findall(r"Run completed in ([\d.]+) seconds", said)[0])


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
            *("-f", "raw", f"json:{json.dumps({'file': client})}"),
        ]


def in_a_container(make: harness.Maker, zone: Any, volume: Any) -> dict[str, list[float]]:
    """A file on its filesystem, past the page cache."""
    cloud, server = make.cloud, make.running(zone, block_device_mapping=[volumes.mapping(volume)])
    cloud.in_guest(server, "head -c 268435456 /dev/urandom >/data/file; sync")
    pid = cloud.on(_MACHINE, "cat", harness.process_file(server)).split()[0]
    target = ["-f", "raw", "-t", "none", f"/proc/{pid}/root/data/file"]
    taken = {
        name: [seconds(cloud, load, target) for _ in range(_ROUNDS)]
        for name, load in _LOADS.items()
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
        socket = f"/run/nova-nested-agent/volumes/{volume.id}"
        own = ["-f", "raw", f"nbd+unix:///{messages.NBD_EXPORT}?socket={socket}"]
        with plain_nbd(cloud, vols.rbd_name(volume)) as plain:
            for name, load in _LOADS.items():
                pairs = [[seconds(cloud, load, t) for t in (own, plain)] for _ in range(_ROUNDS)]
                ours, theirs = zip(*pairs, strict=True)
                bench.compare(f"{name}, as a VM", ours, theirs)
                bench.compare(f"{name}, in a container", container[name], theirs)


if __name__ == "__main__":
    main()
