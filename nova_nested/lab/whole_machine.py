"""The test host that is a whole machine, under emulated QEMU, and is reached by ssh."""

import shlex
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from nova_nested.lab import daemons, layout, machine_image, namespaces, ovn, programs
from nova_nested.lab.layout import Lab, LabError

ADDRESS = f"{layout.UPLINK_PREFIX}.9"
# The third interface leads nowhere until it is given a Neutron port. These are its two ends.
PORT_TAP, PORT_DEVICE = "machine-port", "eth2"
_TAPS = {
    "machine-uplink": "uplink",
    "machine-data": ovn.WIRES[layout.PHYSICAL_NETWORK],
    PORT_TAP: None,
}
# QEMU emulates AMD's virtualization too, so the machine has a /dev/kvm of its own.
_CPU = "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+svm,+npt"
_KERNEL_OPTIONS = (
    "root=/dev/vda rw console=ttyS0 net.ifnames=0 quiet systemd.show_status=yes "
    # With remapped interrupts the kernel panics if the timer is late, as it is under load.
    "intel_iommu=on iommu=pt no_timer_check"
)
# What the machine can pass to VMs. The card has two functions in one IOMMU group, as a GPU and its
# audio have, and only its bus can reset it. Nothing resets the other edu.
CARD, WITHOUT_RESET = ("0000:01:00.0", "0000:01:00.1"), "0000:00:1a.0"
NVME, VIRTUAL_FUNCTION = "0000:02:00.0", "0000:02:00.1"
_SPARE_DEVICES = (
    "pcie-root-port,id=card,chassis=1,addr=18",
    "edu,bus=card,addr=0.0,multifunction=on",
    "ivshmem-plain,bus=card,addr=0.1,memdev=card-memory",
    "pcie-root-port,id=nvme,chassis=2,addr=19",
    "nvme-subsys,id=subsystem",
    "nvme,bus=nvme,serial=lab,subsys=subsystem,"
    "sriov_max_vfs=1,sriov_vq_flexible=2,sriov_vi_flexible=1",
    "nvme-ns,drive=namespace",
    "edu,addr=1a",
)
_BOOT_SECONDS = 900


def build(lab: Lab) -> None:
    def network(device: str, setting: str) -> str:
        return f"[Match]\nName={device}\n[Network]\nLinkLocalAddressing=no\n{setting}\n"

    bridge = f"br-{layout.PHYSICAL_NETWORK}"
    networkd = {
        "eth0.network": network("eth0", f"Address={ADDRESS}/24"),
        "eth1.network": network("eth1", f"Bridge={bridge}"),
        f"{bridge}.netdev": f"[NetDev]\nName={bridge}\nKind=bridge\n",
        f"{bridge}.network": network(bridge, "[Link]\nRequiredForOnline=no"),
    }
    files = {
        "etc/hostname": f"{layout.MACHINE}\n",
        "etc/fstab": "/dev/vda / ext4 defaults 0 0\n/dev/vdb none swap defaults 0 0\n",
        **{f"etc/systemd/network/{name}": text for name, text in networkd.items()},
    }
    machine_image.build(lab, files)


def power_on(lab: Lab) -> None:
    """Start QEMU, and return while the machine boots."""
    folder, image = lab.machine(layout.MACHINE), machine_image.built(lab)
    if not folder.exists():
        _create(lab, folder, image)
    command: list[object] = [
        *("qemu-system-x86_64", "-nodefaults", "-no-user-config", "-display", "none"),
        *("-machine", "q35,sata=off,smbus=off", "-device", "intel-iommu,intremap=on"),
        *("-accel", "tcg", "-cpu", _CPU, "-smp", 2, "-m", 3072, "-serial", "stdio"),
        *("-kernel", image / "kernel", "-initrd", image / "ramdisk", "-append", _KERNEL_OPTIONS),
        *("-drive", f"file={folder}/disk,format=qcow2,if=virtio,cache=unsafe"),
        *("-drive", f"file={folder}/swap,format=raw,if=virtio,cache=unsafe"),
        *("-device", "virtio-rng-pci"),
        *("-object", "memory-backend-ram,id=card-memory,size=1M"),
        *("-drive", f"file={folder}/nvme,format=raw,if=none,id=namespace,cache=unsafe"),
        *(word for each in _SPARE_DEVICES for word in ("-device", each)),
    ]
    for index, tap in enumerate(_TAPS):
        command += ["-netdev", f"tap,id={tap},ifname={tap},script=no,downscript=no"]
        # The userspace datapath does not finish checksums that were left to the hardware.
        card = f"netdev={tap},mac=02:00:00:00:02:{index:02x},csum=off,romfile=,addr={16 + index:x}"
        command += ["-device", f"virtio-net-pci,{card}"]
    daemons.start(lab, daemons.Daemon(layout.MACHINE, command, ready=""))


def await_boot(lab: Lab) -> None:
    deadline = time.monotonic() + _BOOT_SECONDS
    asking = _ssh(lab, ["sh", "-c", "systemctl is-system-running --wait || true"])
    while subprocess.run(asking, stdin=subprocess.DEVNULL, capture_output=True).returncode:
        process = daemons.find(lab, layout.MACHINE)
        if not process or process.wait(2) or time.monotonic() > deadline:
            log = lab.log(layout.MACHINE)
            said = programs.tail(log.read_text(errors="replace"))
            raise LabError(f"The machine did not boot. The end of {log}:\n{said}")


def run_on(lab: Lab, command: Sequence[str]) -> int:
    ssh = _ssh(lab, command)
    return namespaces.in_child(lambda: namespaces.become(ssh, lab.environment()))


def _create(lab: Lab, folder: Path, image: Path) -> None:
    folder.mkdir(parents=True)
    create = ("qemu-img", "create", "-q", "-f")
    programs.run(lab, *create, "qcow2", "-F", "raw", "-b", image / "disk", folder / "disk")
    programs.run(lab, *create, "raw", folder / "swap", "1G")
    programs.run(lab, "mkswap", folder / "swap")
    programs.run(lab, *create, "raw", folder / "nvme", "16M")
    lines = []
    for tap, bridge in _TAPS.items():
        lines += [f"tuntap add dev {tap} mode tap vnet_hdr", f"link set {tap} addrgenmode none"]
        lines += [f"link set {tap} master {bridge} up" if bridge else f"link set {tap} up"]
        lines += [f"link set {tap} type bridge_slave isolated on"] * (bridge == "uplink")
    programs.run(lab, "ip", "-batch", "-", feed="\n".join(lines) + "\n")


def _ssh(lab: Lab, command: Sequence[str]) -> list[str]:
    options = {
        "IdentityFile": machine_image.built(lab) / "key",
        "BatchMode": "yes",
        "StrictHostKeyChecking": "no",
        "UserKnownHostsFile": "/dev/null",
        "LogLevel": "error",
        "ConnectTimeout": 60,
        "ServerAliveInterval": 20,
        # A login takes seconds under emulation, so all commands share one.
        "ControlMaster": "auto",
        "ControlPath": "/run/machine.ssh",
        "ControlPersist": "yes",
    }
    given = (f"-o{name}={value}" for name, value in options.items())
    return ["ssh", "-F", "none", *given, f"root@{ADDRESS}", shlex.join(command)]
