"""The two runtimes, for tests that hold for both."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import pytest

from nova_nested.lab import layout

# Counts boots on the server's own disk, in a file with an unusual owner.
COUNT_BOOTS = """
    echo x >>/boots; [ -e /owned ] || { touch /owned; chown 1234:567 /owned; }; sync
    echo "owner $(stat -c %u:%g /owned), boot $(wc -l </boots)"
"""
PUBLIC_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + "A" * 43
_BUILD = """
import pathlib, sys
from nova_nested.lab import layout, vm_image
print(vm_image.build(layout.Lab(pathlib.Path(sys.argv[1])), sys.argv[2], sys.argv[3:])["disk"])
"""
TICK = "i=0; while sleep 0.3; do i=$((i+1)); echo tick $i; done"


@dataclasses.dataclass(frozen=True)
class Kind:
    name: str
    image: str
    ram: int
    disk: int

    def start(self, make, zone, script, **fields):
        fields.setdefault("flavor", make.flavor(ram=self.ram, disk=self.disk))
        return make.running(zone, image=self.image, script=script, **fields)


CONTAINER, VM = Kind("container", "busybox", 64, 1), Kind("vm", "debian-vm", 256, 2)
both = pytest.mark.parametrize("kind", [CONTAINER, VM], ids=lambda kind: kind.name)

# A boot sector that writes the text after it to the first serial port, and halts.
BOOT_SECTOR = bytes.fromhex(
    "31c0"  # xor ax, ax
    "8ed8"  # mov ds, ax
    "be157c"  # mov si, text
    "baf803"  # mov dx, 0x3f8
    "ac"  # next: lodsb
    "84c0"  # test al, al
    "7403"  # jz done
    "ee"  # out dx, al
    "ebf8"  # jmp next
    "f4"  # done: hlt
    "ebfd"  # jmp done
)
# A boot sector that counts in 128 pages of memory and in a register. It writes dots to the serial
# port for as long as they agree, and then an x.
COUNTING = bytes.fromhex(
    "fa"  # cli
    "6631ed"  # xor ebp, ebp
    "baf803"  # mov dx, 0x3f8
    "bb0010"  # round: mov bx, 0x1000
    "8edb"  # page: mov ds, bx
    "66392e0000"  # cmp [0], ebp
    "7517"  # jne lost
    "66ff060000"  # inc dword [0]
    "fec7"  # inc bh
    "80ff90"  # cmp bh, 0x90
    "72eb"  # jb page
    "6645"  # inc ebp
    "85ed"  # test bp, bp
    "75e2"  # jnz round
    "b02e"  # mov al, "."
    "ee"  # out dx, al
    "ebdd"  # jmp round
    "b078"  # lost: mov al, "x"
    "ee"  # out dx, al
    "f4"  # hlt
)


def tiny_disk(file, lines=1, program=BOOT_SECTOR):
    """A raw disk that says "booted from the disk", unless it has another program."""
    # Glance wants a partition in the table.
    table = bytes.fromhex("80 000200 83 ffffff 01000000 ff070000").ljust(64, b"\0")
    sector = (program + b"booted from the disk\n" * lines).ljust(446, b"\0") + table + b"\x55\xaa"
    file.write_bytes(sector.ljust(1024 * 1024, b"\0"))
    return file


def novnc_proxy(cloud):
    """Nova's own, with a fake of the page that it serves."""
    (web := cloud.lab.run / "web").mkdir(exist_ok=True)
    (web / "vnc_auto.html").write_text("<html>A fake of noVNC.<script></script></html>")
    files = [f"--config-file={cloud.lab.etc / each}" for each in ("nova-cpu.conf", "nova.conf")]
    command = [layout.PROGRAMS / "nova-novncproxy", "--web", web, *files]
    return cloud.running("novnc", command, "WebSocket server")


def small_debian(make, **properties):
    """The lab's VM image, with these properties."""
    usual = make.cloud.admin.image.find_image("debian-vm")
    boot = {"kernel_id": usual.kernel_id, "ramdisk_id": usual.ramdisk_id}
    (disk,) = make.cloud.lab.cache.glob("vm-image-*/disk")
    return make.image(disk, "qcow2", **boot, **properties)


def debian_with(make, name, *packages):
    """The lab's VM image, with these packages more. It is cached under that name."""
    cloud, usual = make.cloud, make.cloud.admin.image.find_image("debian-vm")
    building = ["nsenter", f"--net={cloud.outer_network}", sys.executable, "-c", _BUILD]
    said = subprocess.check_output([*building, cloud.lab.folder, name, *packages], text=True)
    boot = {"kernel_id": usual.kernel_id, "ramdisk_id": usual.ramdisk_id}
    return make.image(Path(said.split()[-1]), "qcow2", **boot)
