"""The machine's PCI functions, as the kernel describes them."""

import contextlib
import dataclasses
import re
from pathlib import Path

from nova_nested.agent.system import commands
from nova_nested.common.process import Process

SYS, PROC, DEV, UDEV = Path("/sys"), Path("/proc"), Path("/dev"), Path("/run/udev/data")
_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
# The resources after these are the ROM's and those of the virtual functions.
_BARS, _IS_MEMORY = 6, 0x200


@dataclasses.dataclass(frozen=True, order=True)
class Function:
    """One PCI function. It may vanish at any time, and then reads as empty."""

    address: str

    @property
    def folder(self) -> Path:
        return bus() / "devices" / self.address

    @property
    def exists(self) -> bool:
        return self.folder.exists()

    @property
    def ids(self) -> str:
        """The vendor's and the device's numbers, as in 10de:2330."""
        return ":".join(read(self.folder / each)[2:] for each in ("vendor", "device"))

    @property
    def class_code(self) -> str:
        """The class and the subclass, as in 0302."""
        return read(self.folder / "class")[2:6]

    @property
    def model(self) -> str:
        """Its name in udev's database, or else its numbers."""
        known = read(UDEV / f"+pci:{self.address}")
        vendor = re.search(r"^E:ID_VENDOR_FROM_DATABASE=(\w+)", known, re.MULTILINE)
        name = re.search(r"^E:ID_MODEL_FROM_DATABASE=(.+)", known, re.MULTILINE)
        if not vendor or not name:
            return self.ids
        # The product follows its chip, as in "GH100 [H100 PCIe]".
        product = re.search(r"\[(.+?)]", name[1]) or name
        return f"{vendor[1]} {product[1]}"

    @property
    def driver(self) -> str | None:
        return link(self.folder / "driver")

    @property
    def is_with_vfio(self) -> bool:
        """Whether vfio-pci drives it, or a vendor's variant of that, such as mlx5_vfio_pci."""
        return "vfio" in (self.driver or "")

    @property
    def group(self) -> str | None:
        return link(self.folder / "iommu_group")

    @property
    def group_members(self) -> list["Function"]:
        return [Function(each.name) for each in sorted(self.folder.glob("iommu_group/devices/*"))]

    @property
    def physical(self) -> "Function":
        """The physical function of a virtual one, and otherwise itself."""
        return Function(link(self.folder / "physfn") or self.address)

    @property
    def is_virtual(self) -> bool:
        return self.physical != self

    @property
    def has_virtual_functions(self) -> bool:
        return read(self.folder / "sriov_numvfs") not in ("", "0")

    @property
    def card(self) -> str:
        """What the functions of one card have in common. A virtual function is a card by itself."""
        return self.address if self.is_virtual else self.address.rpartition(".")[0]

    @property
    def bus_members(self) -> list["Function"]:
        """What a reset of its bus would hit. Empty if no bridge can reset it."""
        bridge = self.folder.resolve().parent
        if self.is_virtual or not _ADDRESS.fullmatch(bridge.name):
            return []
        names = sorted(each.name for each in bridge.iterdir())
        return [Function(each) for each in names if _ADDRESS.fullmatch(each)]

    @property
    def has_own_reset(self) -> bool:
        if not (self.folder / "reset_method").exists():
            # Linux before 5.15 does not name its methods.
            return (self.folder / "reset").exists()
        # The kernel lists "bus" for a card's first function before it has seen the others.
        return bool(set(read(self.folder / "reset_method").split()) - {"bus"})

    @property
    def memory_bytes(self) -> int:
        """The size of its memory BARs together."""
        lines = read(self.folder / "resource").splitlines()[:_BARS]
        bars = ([int(each, 16) for each in line.split()] for line in lines)
        return sum(end - start + 1 for start, end, flags in bars if flags & _IS_MEMORY)

    def below(self, listing: str) -> list[Path]:
        """The entries of a listing such as class/net that hang from it, at any depth."""
        own = self.folder.resolve()
        return sorted(e for e in SYS.glob(f"{listing}/*") if e.resolve().is_relative_to(own))


def bus() -> Path:
    return SYS / "bus/pci"


def functions() -> list[Function]:
    return sorted(Function(each.name) for each in bus().glob("devices/*"))


def read(file: Path) -> str:
    with contextlib.suppress(OSError):
        return file.read_text(errors="replace").strip()
    return ""


def link(file: Path) -> str | None:
    with contextlib.suppress(OSError):
        return file.readlink().name
    return None


def write(file: Path, text: str) -> None:
    file.write_text(f"{text}\n")


def start_writing(file: Path, text: str) -> Process:
    """Write from a process of its own, for a request that the kernel may never finish."""
    return commands.start(["sh", "-c", 'echo "$1" >"$0"', str(file), text])
