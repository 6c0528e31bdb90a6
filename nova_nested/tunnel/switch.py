"""Giving a port a tap on this machine's Open vSwitch.

Frames pass from the tap through a veth pair, whose far end os-vif plugs in as it would a VM's
device. On the userspace datapath they pass through a tap of the switch's own instead.
"""

import contextlib
import fcntl
import os
import socket
import struct
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import os_vif
from os_vif import objects
from oslo_config import cfg
from vif_plug_ovs import privsep

from nova_nested.common import files
from nova_nested.db import records
from nova_nested.tunnel import tap

_SIOCGIFFLAGS, _IFF_UP = 0x8913, 1
_INTERFACE_REQUEST = struct.Struct("16sH22x")
_VSCTL_SECONDS = 30
# After the line has lost a packet, the stream delivers all that waited behind it at once. The
# userspace datapath reads a veth through a socket that holds 100 frames, and would lose the rest.
_SWITCH_QUEUE_LENGTH = 2048


class Vif(msgspec.Struct, frozen=True):
    """All that a port's devices depend on."""

    port_id: str
    server_id: str
    mac: str
    mtu: int
    terms: records.Tap

    @property
    def is_in_userspace(self) -> bool:
        return self.terms.datapath == "netdev" and not self.terms.is_hybrid

    @property
    def devices(self) -> tuple[str, ...]:
        """From the tap to the switch's port. Neutron's iptables rules go by the last name."""
        short = self.port_id.replace("-", "")[:12]
        far = f"tap{self.port_id[:11]}" if self.terms.is_hybrid else f"nto{short}"
        return f"ntt{short}", *[f"nti{short}"] * (not self.is_in_userspace), far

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
        """Return the tap's descriptor. The tap outlasts that only if it is plugged in whole."""
        files.write_atomically(self._note(vif), msgspec.json.encode(vif).decode())
        descriptor = tap.open_for_tunnel(vif.devices[0])
        try:
            _connect(vif)
            tap.keep(descriptor)
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor

    def reopen(self, vif: Vif) -> int:
        """Open a tap that an earlier service has plugged. Raises OSError unless it is all there."""
        if not all(map(is_up, vif.devices)):
            raise FileNotFoundError(f"a device of port {vif.port_id} is gone")
        return tap.open_for_tunnel(vif.devices[0])

    def unplug(self, vif: Vif) -> None:
        """Unplug a port, the tap first, which cuts off whoever still has its descriptor."""
        delete(vif.devices[:-1])
        os_vif.unplug(*_described(vif))
        self._note(vif).unlink(missing_ok=True)

    def _note(self, vif: Vif) -> Path:
        return self._folder / f"{vif.port_id}.json"


def is_up(device: str) -> bool:
    with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as any_socket:
        answer = fcntl.ioctl(any_socket, _SIOCGIFFLAGS, _INTERFACE_REQUEST.pack(device.encode(), 0))
        return bool(_INTERFACE_REQUEST.unpack(answer)[1] & _IFF_UP)
    return False


def delete(devices: Iterable[str]) -> None:
    run_batch("ip", (f"link delete {each}" for each in devices if _exists(each)))


def disable_ipv6(device: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        Path(f"/proc/sys/net/ipv6/conf/{device}/disable_ipv6").write_text("1")


def run_batch(program: str, lines: Iterable[str]) -> None:
    _run([program, "-batch", "-"], "".join(f"{each}\n" for each in lines))


def vsctl(*words: str) -> str:
    database = cfg.CONF.os_vif_ovs.ovsdb_connection
    return _run(["ovs-vsctl", f"--db={database}", f"--timeout={_VSCTL_SECONDS}", *words])


def _exists(device: str) -> bool:
    with contextlib.suppress(OSError):
        return bool(socket.if_nametoindex(device))
    return False


def _connect(vif: Vif) -> None:
    """Make the other devices. All are down until no frame can reach this machine's own stack."""
    own, near, far = vif.devices[0], vif.devices[1], vif.devices[-1]
    lines = [f"link set dev {own} txqueuelen {tap.QUEUE_LENGTH}"]
    if vif.is_in_userspace:
        os_vif.plug(*_described(vif))
        vsctl("set", "interface", far, "type=tap")
        lines.append(f"link set dev {far} txqueuelen {_SWITCH_QUEUE_LENGTH}")
    else:
        run_batch("ip", [f"link add {near} type veth peer name {far} address fe{vif.mac[2:]}"])
        os_vif.plug(*_described(vif))
        lines += [f"link set dev {far} master {vif.linux_bridge}"] * vif.terms.is_hybrid
    run_batch("tc", [*tap.redirection(own, near), *tap.redirection(near, own)])
    for each in vif.devices:
        disable_ipv6(each)
    run_batch("ip", lines + [f"link set dev {e} mtu {vif.mtu} arp off up" for e in vif.devices])


def _described(vif: Vif) -> tuple[Any, Any]:
    """The port and its server, for os-vif."""
    kind = objects.vif.VIFBridge if vif.terms.is_hybrid else objects.vif.VIFOpenVSwitch
    described = kind(
        id=vif.port_id,
        address=vif.mac,
        plugin="ovs",
        vif_name=vif.devices[-1],
        bridge_name=vif.linux_bridge if vif.terms.is_hybrid else vif.terms.bridge,
        network=objects.network.Network(bridge=vif.terms.bridge, mtu=vif.mtu),
        port_profile=objects.vif.VIFPortProfileOpenVSwitch(
            interface_id=vif.port_id, datapath_type=vif.terms.datapath, create_port=True
        ),
    )
    return described, objects.instance_info.InstanceInfo(uuid=vif.server_id, name=vif.server_id)


def _run(command: list[str], feed: str = "") -> str:
    done = subprocess.run(command, input=feed, capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout
