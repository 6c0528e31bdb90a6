"""A VM's virtual hardware, and what a host has of it. Models have Nova's names."""

from typing import Annotated, Literal

from msgspec import Meta, field

from nova_nested.protocol.values import Amount, Count, Value, Word

# A machine type of QEMU.
MachineType = Annotated[str, Meta(pattern=r"\A(pc|q35|pc-(i440fx|q35)-[a-z0-9.]{1,24})\Z")]
# A CPU model and perhaps its properties, as for QEMU's `-cpu`.
Cpu = Annotated[
    str,
    Meta(pattern=r"\A\w[\w.-]*(,[\w.-]+=[A-Za-z0-9 .()@+_/-]*)*\Z", max_length=16384),
]
Version = tuple[Amount, Amount, Amount]
# The feature of a host whose agent knows `Platform.has_bridge_windows`.
BRIDGE_WINDOWS = "bridge.windows"
DiskLimit = Literal["bps", "bps_rd", "bps_wr", "iops", "iops_rd", "iops_wr"]


class Bandwidth(Value, frozen=True):
    """The limit of each interface in one direction.

    `average` and `peak` are in kilobytes a second, and `burst` is in KiB.
    """

    average: Amount
    peak: Amount = 0
    burst: Amount = 0


class Limits(Value, frozen=True, omit_defaults=True):
    """The limits from a flavor's quota extra specs. Zero means no limit."""

    cpu_shares: Amount = 0
    # The period in microseconds.
    cpu_period: Amount = 0
    # The microseconds that each vCPU may run in a period.
    cpu_quota: Count = 0
    # The limits of each local disk, by QEMU's names.
    disk: dict[DiskLimit, Count] = field(default_factory=dict)
    # The directions are as the guest sees them.
    inbound: Bandwidth | None = None
    outbound: Bandwidth | None = None


class Tpm(Value, frozen=True):
    """An emulated TPM."""

    version: Literal["1.2", "2.0"]
    model: Literal["tpm-tis", "tpm-crb"]


class Hardware(Value, frozen=True, omit_defaults=True):
    """The virtual hardware that a VM's image, flavor and zone ask for. Models have Nova's names."""

    machine: MachineType = "pc"
    # Nil means as much of the host's own CPU as can be migrated.
    cpu_model: Word | None = None
    # The numbers of sockets, cores and threads.
    topology: tuple[Amount, Amount, Amount] | None = None
    firmware: Literal["bios", "uefi", "secure-boot"] = "bios"
    # The VM's UEFI variables are reset at each start.
    is_stateless: bool = False
    # The bus of the root disk.
    disk_bus: Literal["virtio", "scsi", "sata", "ide", "usb"] = "virtio"
    # If this is set, the config drive is a CD-ROM too.
    cdrom_bus: Literal["scsi", "sata", "ide"] | None = None
    scsi_model: Word = "virtio-scsi"
    nic: Word = "virtio"
    video: Word = "vga"
    tpm: Tpm | None = None
    watchdog: Literal["none", "pause", "poweroff", "reset"] | None = None
    has_guest_agent: bool = False
    must_quiesce: bool = False
    has_boot_menu: bool = False
    has_pmu: bool = False
    hides_hypervisor: bool = False
    is_windows: bool = False
    limits: Limits = Limits()

    @property
    def is_q35(self) -> bool:
        return "q35" in self.machine

    @property
    def has_state(self) -> bool:
        """Whether the VM has state beside its disks, which a move has to carry."""
        return self.firmware != "bios" or self.tpm is not None

    @property
    def features(self) -> frozenset[str]:
        """What a host needs for it, in the words of `Hypervisor.features`."""
        buses = {self.disk_bus, self.cdrom_bus or self.disk_bus}
        return frozenset(
            {
                *(f"machine.{self.machine}", f"firmware.{self.firmware}"),
                *(f"nic.{self.nic}", f"video.{self.video}", *(f"bus.{each}" for each in buses)),
                *([f"cpu.{self.cpu_model}"] if self.cpu_model else []),
                *([f"scsi.{self.scsi_model}"] if "scsi" in buses else []),
                *([f"tpm.{self.tpm.model}"] if self.tpm else []),
            }
        )


USUAL = Hardware()


class Platform(Value, frozen=True, omit_defaults=True):
    """What a VM was started on. Its memory loads only into the same platform, on no older QEMU."""

    qemu: Version
    kvm: bool
    machine: MachineType
    cpu: Cpu
    # The VM has a little less memory than its flavor, so that an old emulator sees every write.
    has_unaligned_memory: bool = False
    # The VM's PCI bridges have the firmware reserve addresses for devices that are hot-plugged.
    has_bridge_windows: bool = False


class Hypervisor(Value, frozen=True):
    """The QEMU of a host."""

    qemu: Version
    # Two hosts have the same digest if their VMs get the same CPU when no model is named.
    cpu_digest: Word
    # Each feature is a kind, a dot and a name, as in `nic.e1000` and `cpu.Skylake-Server`.
    features: Annotated[tuple[Word, ...], Meta(max_length=1024)]
