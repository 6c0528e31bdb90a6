"""Which of a VM's image properties and flavor extra specs a delegated host cannot honour."""

from typing import Any

# In a VM's system metadata. One without it was made with the usual hardware, and keeps that.
HONOURED = "nested_hardware"
SWITCHES_SECURE_BOOT = (
    "A resize cannot switch secure boot. Choose a flavor with the same secure boot setting."
)

_OFF = ("false", "0", "no", "off", "n", "f", "none", "disabled")
_NO_NUMA = "have no NUMA topology, pinned CPUs, huge pages or locked memory"
_NO_ENCRYPTION = "cannot hide a VM from their owner"
# By the image's name for each: the values that are fine, and what delegated hosts do or lack.
REFUSED: dict[str, tuple[tuple[str, ...], str]] = {
    "hw_cpu_policy": (("shared",), _NO_NUMA),
    "hw_cpu_realtime": (_OFF, _NO_NUMA),
    "hw_locked_memory": (_OFF, _NO_NUMA),
    "hw_mem_page_size": ((), _NO_NUMA),
    "hw_numa_nodes": ((), _NO_NUMA),
    "hw_pmem": ((), "have no persistent memory"),
    "hw_mem_encryption": (_OFF, _NO_ENCRYPTION),
    "hw_ephemeral_encryption": (_OFF, _NO_ENCRYPTION),
    "hw_tpm_secret_security": (("user", "host"), "keep a TPM's state with its VM"),
    "hw_emulation_architecture": (("x86_64",), "emulate no other architecture"),
    "hw_maxphysaddr_mode": ((), "do not set the width of addresses"),
    "hw_viommu_model": ((), "give a VM no IOMMU"),
    "hw_virtio_packed_ring": (_OFF, "have no packed rings"),
    "hw_sound_model": ((), "give a VM no sound card"),
    "hw_redirected_usb_ports": (("0",), "redirect no USB devices"),
    "hw_serial_port_count": (("1",), "give a VM one serial port"),
    "hw_disk_bus": (("virtio", "scsi", "sata", "ide", "usb"), "have no such bus"),
    "hw_cdrom_bus": (("scsi", "sata", "ide"), "have no CD-ROM on that bus"),
}


def value_of(name: str, flavor: Any, image: Any) -> Any:
    """The flavor's or else the image's, in lower case. Nova has refused two that conflict."""
    value = flavor.extra_specs.get(name.replace("_", ":", 1))
    if value is None and image is not None and "properties" in image:
        value = image.properties.get(name) if name in image.properties.fields else None
    return value.lower() if isinstance(value, str) else value


def is_on(value: object) -> bool:
    return value is not None and str(value).lower() not in _OFF


def refusal(flavor: Any, image: Any) -> str | None:
    """Why no delegated host can run such a VM, if none can."""
    for name, (fine, why) in REFUSED.items():
        value = value_of(name, flavor, image)
        if value is not None and str(value).lower() not in fine:
            return f"Delegated hosts {why}. Use an image and a flavor without {name}={value}."
    is_uefi = value_of("hw_firmware_type", flavor, image) == "uefi"
    if value_of("os_secure_boot", flavor, image) == "required" and not is_uefi:
        return "Secure boot needs UEFI. Set hw_firmware_type=uefi on the image."
    return None
