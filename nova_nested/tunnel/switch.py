"""Giving a port a tap on this machine's Open vSwitch.

Frames pass from the tap through a veth pair, whose far end os-vif plugs in as it would a VM's
device. The pair is where the kernel cuts up bursts for a datapath that cannot.
"""

import contextlib
import os
import socket
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import os_vif
from os_vif import objects
from vif_plug_ovs import privsep

from nova_nested.common import files
from nova_nested.db import records
from nova_nested.tunnel import tap

# Classic BPF that drops every frame.
_DROP = "1,6 0 0 2"


class Vif(msgspec.Struct, frozen=True):
    """All that a port's devices depend on."""

    port_id: str
    server_id: str
    mac: str
    mtu: int
    terms: records.Tap

    @property
    def devices(self) -> tuple[str, str, str]:
        """The tap and the two ends of the pair. Neutron's iptables rules go by the last name."""
        short = self.port_id.replace("-", "")[:12]
        far = f"tap{self.port_id[:11]}" if self.terms.is_hybrid else f"nto{short}"
        return f"ntt{short}", f"nti{short}", far

    @property
    def linux_bridge(self) -> str:
        return f"qbr{self.port_id[:11]}"


class Switch:
    """Plugs and unplugs ports, with a note of each on disk for after a crash."""

    def __init__(self, state_dir: Path) -> None:
        state_dir.mkdir(0o700, parents=True, exist_ok=True)
        self._folder = state_dir
        # This process has the capability that os-vif would start a helper for.
        privsep.vif_plug.set_client_mode(False)
        os_vif.initialize()

    def noted(self) -> dict[str, Vif]:
        found = (msgspec.json.decode(f.read_bytes(), type=Vif) for f in self._folder.glob("*.json"))
        return {each.port_id: each for each in found}

    def plug(self, vif: Vif) -> int:
        """Return the tap's descriptor. The tap lasts for as long as that is open."""
        files.write_atomically(self._note(vif), msgspec.json.encode(vif).decode())
        descriptor = tap.open_for_tunnel(vif.devices[0])
        try:
            _connect(vif)
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor

    def unplug(self, vif: Vif) -> None:
        """Unplug a port, the tap first, which cuts off whoever still has its descriptor."""
        _run("ip", (f"link delete {each}" for each in vif.devices[:2] if exists(each)))
        os_vif.unplug(*_described(vif))
        self._note(vif).unlink(missing_ok=True)

    def _note(self, vif: Vif) -> Path:
        return self._folder / f"{vif.port_id}.json"


def exists(device: str) -> bool:
    with contextlib.suppress(OSError):
        return bool(socket.if_nametoindex(device))
    return False


def _connect(vif: Vif) -> None:
    own, near, far = vif.devices
    if not exists(near):
        _run("ip", [f"link add {near} type veth peer name {far} address fe{vif.mac[2:]}"])
    filters = [*tap.redirection(own, near), *tap.redirection(near, own)]
    if vif.terms.datapath == "netdev":
        # That datapath takes only copies of frames, and this machine's stack would get them too.
        place = f"dev {far} ingress priority 1 protocol all handle 1"
        filters += [
            f"qdisc replace dev {far} clsact",
            f"filter replace {place} bpf direct-action bytecode '{_DROP}'",
        ]
        subprocess.run(["ethtool", "-K", near, "tx", "off"], check=True, capture_output=True)
    _run("tc", filters)
    for each in vif.devices:
        with contextlib.suppress(FileNotFoundError):
            Path(f"/proc/sys/net/ipv6/conf/{each}/disable_ipv6").write_text("1")
    os_vif.plug(*_described(vif))
    lines = [f"link set dev {own} txqueuelen {tap.QUEUE_LENGTH}"]
    lines += [f"link set dev {far} master {vif.linux_bridge}"] * vif.terms.is_hybrid
    _run("ip", lines + [f"link set dev {each} mtu {vif.mtu} arp off up" for each in vif.devices])


def _described(vif: Vif) -> tuple[Any, Any]:
    """The port and its server, for os-vif."""
    kind = objects.vif.VIFBridge if vif.terms.is_hybrid else objects.vif.VIFOpenVSwitch
    described = kind(
        id=vif.port_id,
        address=vif.mac,
        plugin="ovs",
        vif_name=vif.devices[2],
        bridge_name=vif.linux_bridge if vif.terms.is_hybrid else vif.terms.bridge,
        network=objects.network.Network(bridge=vif.terms.bridge, mtu=vif.mtu),
        port_profile=objects.vif.VIFPortProfileOpenVSwitch(
            interface_id=vif.port_id, datapath_type=vif.terms.datapath, create_port=True
        ),
    )
    return described, objects.instance_info.InstanceInfo(uuid=vif.server_id, name=vif.server_id)


def _run(program: str, lines: Iterable[str]) -> None:
    feed = "".join(f"{each}\n" for each in lines)
    done = subprocess.run([program, "-batch", "-"], input=feed, capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"{program} failed: {done.stderr.strip()}")
