"""A whole disk with Debian, GRUB and cloud-init, laid out as Debian's own cloud images are."""

import shutil
import struct
import subprocess
from pathlib import Path

from nova_nested.lab import cache

PACKAGES = (
    *("linux-image-amd64", "systemd-sysv", "dbus", "udev", "ifupdown", "e2fsprogs", "fdisk"),
    *("cloud-init", "cloud-guest-utils", "openssh-server", "sudo", "qemu-guest-agent", "iproute2"),
    *("grub-pc-bin", "grub-efi-amd64-signed", "shim-signed", "efibootmgr", "tpm2-tools"),
    "libtss2-tcti-device0",
)
SECTOR, CORE, ESP, ROOT, END = 512, 2048, 8192, 8192 + 2**16, 3 * 2**20
TABLE = f"""label: gpt
disk1 : start={ROOT}, size={END - ROOT - 2048}, type=linux
disk14 : start={CORE}, size={ESP - CORE}, type=21686148-6449-6E6F-744E-656564454649
disk15 : start={ESP}, size={ROOT - ESP}, type=uefi
"""
FILES = {
    "etc/fstab": "LABEL=root / ext4 defaults 0 0\n",
    "etc/machine-id": "",
    "etc/resolv.conf": "",
    "etc/cloud/cloud.cfg.d/99-test.cfg": "datasource_list: [ConfigDrive]\n"
    "ssh_genkeytypes: [ed25519]\n"
    "locale: false\nssh: {emit_keys_to_console: false}\napt: {preserve_sources_list: true}\n",
    "boot/grub/grub.cfg": "insmod all_video\nloadfont unicode\nserial\n"
    "terminal_output gfxterm serial\n"
    "linux /vmlinuz root=LABEL=root rw console=tty0 console=ttyS0 quiet\n"
    "initrd /initrd.img\nboot\n",
}
ESP_CONFIG = (
    "search --label root --set root\nset prefix=($root)/boot/grub\nsource $prefix/grub.cfg\n"
)
MODULES = "virtio_pci virtio_blk virtio_scsi sd_mod sr_mod ahci ata_piix xhci_pci usb_storage ext4"


def build(cloud):
    """The qcow2. It boots under BIOS, and under UEFI with or without secure boot."""
    return build_in(cloud.lab, ("nsenter", f"--net={cloud.outer_network}"))


def build_in(lab, outside=()):
    def make(lab, folder):
        _bootstrap(folder / "root", outside, lab.outer_environment())
        _assemble(folder)

    return cache.folder_of(lab, "cloud-image", Path(__file__).read_bytes(), make) / "disk.qcow2"


def _bootstrap(root, outside, environment):
    few_modules = (
        'd="$1/etc/initramfs-tools"; mkdir -p "$d/conf.d"; echo MODULES=list >"$d/conf.d/few"'
    )
    listed = f'printf "%s\\n" {MODULES} >>"$1/etc/initramfs-tools/modules"'
    _run(
        *(*outside, "mmdebstrap", "--quiet", "--variant=apt", f"--include={','.join(PACKAGES)}"),
        *(f"--dpkgopt=path-exclude=/usr/share/{each}/*" for each in ("doc", "locale", "man")),
        *(f"--setup-hook={few_modules}", f"--customize-hook={listed}"),
        *('--customize-hook=chroot "$1" update-initramfs -u', "bookworm", root),
        env=environment,
    )
    for name, text in FILES.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    _run("chroot", root, "systemctl", "mask", "apt-daily.timer", "apt-daily-upgrade.timer")


def _assemble(folder):
    root, disk, esp = folder / "root", folder / "disk", folder / "esp"
    shutil.copytree(root / "usr/lib/grub/i386-pc", root / "boot/grub/i386-pc")
    shutil.copytree(root / "usr/share/grub", root / "boot/grub/fonts")
    _run(
        *("chroot", root, "grub-mkimage", "-O", "i386-pc", "-o", "/boot/grub/core.img"),
        *("-p", "(,gpt1)/boot/grub", "biosdisk", "part_gpt", "ext2"),
    )
    core = bytearray((root / "boot/grub/core.img").read_bytes())
    first = bytearray((root / "boot/grub/i386-pc/boot.img").read_bytes()[:440])
    # Each of GRUB's first two stages holds the sector of the next.
    struct.pack_into("<Q", first, 0x5C, CORE)
    struct.pack_into("<Q", core, 0x1F4, CORE + 1)

    (folder / "grub.cfg").write_text(ESP_CONFIG)
    _run("mkfs.vfat", "-C", esp, (ROOT - ESP) // 2)
    _run("mmd", "-i", esp, "::EFI", "::EFI/BOOT", "::EFI/debian")
    for source, target in (
        (root / "usr/lib/shim/shimx64.efi.signed", "BOOT/BOOTX64.EFI"),
        (root / "usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed", "BOOT/grubx64.efi"),
        (folder / "grub.cfg", "debian/grub.cfg"),
    ):
        _run("mcopy", "-i", esp, source, f"::EFI/{target}")

    _run("truncate", "-s", END * SECTOR, disk)
    _run("sfdisk", "--quiet", disk, input=TABLE.encode())
    size = f"{(END - ROOT - 2048) // 2}k"
    _run("mkfs.ext4", "-q", "-L", "root", "-E", f"offset={ROOT * SECTOR}", "-d", root, disk, size)
    with disk.open("r+b") as file:
        for sector, data in ((0, first), (CORE, core), (ESP, esp.read_bytes())):
            file.seek(sector * SECTOR)
            file.write(data)
    _run("qemu-img", "convert", "-f", "raw", "-O", "qcow2", disk, folder / "disk.qcow2")
    _run("rm", "-rf", "--one-file-system", root, disk, esp)


def _run(*words, **options):
    return subprocess.check_output([str(each) for each in words], **options)
