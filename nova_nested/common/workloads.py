"""What kind of server an image makes."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, Self

from nova_nested.common import devices

# The hypervisor type and VM mode that Nova's ImagePropertiesFilter knows each runtime by.
HYPERVISORS = {
    "container": (("lxc", "exe"), ("lxd", "exe"), ("docker", "exe")),
    "vm": (("qemu", "hvm"), ("kvm", "hvm")),
}
# What OCI images call each architecture, by the name that Linux and Nova give it.
OCI_ARCHITECTURES = {
    **{"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm", "i686": "386"},
    **{each: each for each in ("ppc64le", "riscv64", "s390x")},
}
NO_VOLUMES = "This cloud gives delegated hosts no volumes. Ask its operator, or use a local disk."
# Of the rescue disk of a container whose flavor has no disk.
UNSIZED_GB = 10
_PASSTHROUGH = ("pci_passthrough:", "accel:", "resources:VGPU")
_PLURALS = {"container": "containers", "vm": "VMs"}


@dataclasses.dataclass(frozen=True, order=True)
class Workload:
    """A runtime, and the architecture that it runs."""

    runtime: str
    # None where an image does not say, and so is taken to suit any host.
    architecture: str | None

    @classmethod
    def of_image(cls, image: Any) -> Self:
        """Read Nova's ImageMeta, which is all that the scheduler knows of an image."""
        if image is None or "properties" not in image:
            return cls("vm", None)
        properties = image.properties
        hypervisor, mode = properties.get("img_hv_type"), properties.get("hw_vm_mode")
        return cls(runtime_for(hypervisor, mode), properties.get("hw_architecture"))

    def __str__(self) -> str:
        plural = _PLURALS.get(self.runtime, self.runtime)
        return f"{self.architecture} {plural}" if self.architecture else plural


def runtime_for(hypervisor: str | None, mode: str | None) -> str:
    """The runtime of an image with this hypervisor type and VM mode."""
    hypervisor, mode = (hypervisor or "").lower(), (mode or "").lower()
    is_container = mode == "exe" or (hypervisor, "exe") in HYPERVISORS["container"]
    return "container" if is_container else "vm"


def offered_by(supported_instances: Iterable[Sequence[str]]) -> frozenset[Workload]:
    """What a host runs, given Nova's triples of architecture, hypervisor type and VM mode."""
    return frozenset(
        Workload(runtime, architecture)
        for architecture, hypervisor, mode in supported_instances
        for runtime, known_as in HYPERVISORS.items()
        if (hypervisor, mode) in known_as
    )


def mismatch(
    wanted: Workload, offered: frozenset[Workload], where: str, use: str = "another image or zone"
) -> str | None:
    """Why `where` cannot run the image, if it cannot."""
    for offer in offered:
        if offer.runtime == wanted.runtime and wanted.architecture in (None, offer.architecture):
            return None
    runs = " and ".join(map(str, sorted(offered))) or "nothing"
    return (
        f"The image is for {wanted}, but {where} runs {runs}. "
        f"Use {use}; a container image needs hw_vm_mode=exe."
    )


def unsupported(flavor: Any, runtime: str, boots_from_volume: bool) -> str | None:
    """Why no delegated host can take a server, if none can."""
    if any(key.startswith(_PASSTHROUGH) for key in flavor.extra_specs):
        return (
            "Delegated hosts take no pci_passthrough:alias, accel:device_profile or VGPU. Use a "
            "flavor with resources:PGPU=1 instead. The cloud's operator can make one."
        )
    if sum(devices.DeviceRequest.of(flavor.extra_specs).counts.values()) > devices.MOST_PER_SERVER:
        return f"A server has at most {devices.MOST_PER_SERVER} devices. Use another flavor."
    if runtime == "container" and not flavor.root_gb and not boots_from_volume:
        return "A container's disk needs a size. Use a flavor with a root disk, or a volume."
    return None


def shrinking(old: Any, new: Any, mappings: Sequence[Any]) -> str | None:
    """Why a server with these block devices cannot go from the flavor `old` to `new`."""
    has_root = not any(each.is_root and each.is_volume for each in mappings)
    if has_root and new.root_gb < old.root_gb:
        return (
            f"A disk cannot shrink. Choose a flavor with a root disk of at least {old.root_gb} GiB."
        )
    # Ephemeral disks that were asked for by size keep that size.
    local = (m for m in mappings if (m.source_type, m.destination_type) == ("blank", "local"))
    has_own_sizes = any(each.guest_format != "swap" and each.volume_size for each in local)
    if not has_own_sizes and (new.ephemeral_gb or 0) < (old.ephemeral_gb or 0):
        return (
            "A disk cannot shrink. Choose a flavor with an ephemeral disk of at least "
            f"{old.ephemeral_gb} GiB."
        )
    return None


def root_gb(flavor: Any, runtime: str) -> int:
    """Zero for a VM whose disk is as large as its image."""
    return int(flavor.root_gb or (UNSIZED_GB if runtime == "container" else 0))


def runtime_of(instance: Any) -> str:
    """The runtime of one of Nova's servers."""
    return Workload.of_image(instance.image_meta).runtime
