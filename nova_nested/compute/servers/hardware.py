"""A VM's hardware, from its image's properties and its flavor's extra specs."""

import functools
from typing import Any

import msgspec
from nova import exception
from nova.virt import hardware as constraints

from nova_nested.common.exceptions import Unusable
from nova_nested.compute.host.delegation import Delegation
from nova_nested.protocol.hardware import USUAL, Hardware
from nova_nested.sandbox import hypervisors
from nova_nested.server_settings import vm_properties

_TOPOLOGY = tuple(f"hw_cpu_{m}{e}" for m in ("", "max_") for e in ("sockets", "cores", "threads"))
_DISK_LIMITS = {
    f"disk_{way}_{unit}_sec": f"{rate}{suffix}"
    for unit, rate in (("bytes", "bps"), ("iops", "iops"))
    for way, suffix in (("total", ""), ("read", "_rd"), ("write", "_wr"))
}


def for_new(flavor: Any, image: Any, delegation: Delegation) -> Hardware:
    """The hardware of a VM that is made from an image. Raises Unusable."""
    asked = _asked(flavor, image, delegation.zone.cpu_model)
    return hypervisors.granted(asked, delegation.host)


def of(instance: Any, delegation: Delegation, flavor: Any = None, image: Any = None) -> Hardware:
    """An existing VM's hardware, perhaps with its next flavor or rescue image. Raises Unusable."""
    cpu_model = delegation.zone.cpu_model
    if vm_properties.HONOURED in instance.system_metadata:
        asked = _asked(flavor or instance.flavor, image or instance.image_meta, cpu_model)
    else:
        asked = Hardware(cpu_model=cpu_model)
    return hypervisors.granted(asked, delegation.host)


def as_made(instance: Any, flavor: Any = None) -> Hardware:
    """A VM's hardware as `of` gives it, whatever the host and the zone have now."""
    if vm_properties.HONOURED not in instance.system_metadata:
        return USUAL
    return _asked(flavor or instance.flavor, instance.image_meta, None)


def note_new(instance: Any, runtime: str) -> None:
    if runtime == "vm":
        instance.system_metadata[vm_properties.HONOURED] = "1"
    else:
        instance.system_metadata.pop(vm_properties.HONOURED, None)


def _asked(flavor: Any, image: Any, cpu_model: str | None) -> Hardware:
    if reason := vm_properties.refusal(flavor, image):
        raise Unusable(reason)
    value = functools.partial(vm_properties.value_of, flavor=flavor, image=image)
    is_on, specs = vm_properties.is_on, flavor.extra_specs
    is_secure = value("os_secure_boot") == "required"
    hiding = ("img_hide_hypervisor_id", "hw_hide_hypervisor_id")
    try:
        tpm = constraints.get_vtpm_constraint(flavor, image)
        has_topology = any(value(each) is not None for each in _TOPOLOGY)
        best = constraints.get_best_cpu_topology(flavor, image) if has_topology else None
        fields = {
            "machine": value("hw_machine_type") or ("q35" if is_secure else None),
            "cpu_model": cpu_model,
            "topology": best and (best.sockets, best.cores, best.threads),
            "firmware": "secure-boot" if is_secure else value("hw_firmware_type"),
            "is_stateless": is_on(value("hw_firmware_stateless")),
            "disk_bus": value("hw_disk_bus"),
            "cdrom_bus": value("hw_cdrom_bus"),
            "scsi_model": value("hw_scsi_model"),
            "nic": value("hw_vif_model"),
            "video": value("hw_video_model"),
            "tpm": tpm and {"version": tpm.version, "model": tpm.model},
            "watchdog": action if (action := value("hw_watchdog_action")) != "disabled" else None,
            "has_guest_agent": is_on(value("hw_qemu_guest_agent")),
            "must_quiesce": is_on(value("os_require_quiesce")),
            "has_boot_menu": is_on(value("hw_boot_menu")),
            "has_pmu": is_on(value("hw_pmu")),
            "hides_hypervisor": any(
                map(is_on, (*map(value, hiding), specs.get("hide_hypervisor_id")))
            ),
            "is_windows": value("os_type") == "windows",
            "limits": _limits(specs),
        }
        asked = msgspec.convert({k: v for k, v in fields.items() if v}, Hardware)
    except (exception.Invalid, ValueError, msgspec.ValidationError) as error:
        raise Unusable(
            f"The image or the flavor asks for hardware that is not valid: {error}"
        ) from None
    return _consistent(asked)


def _limits(specs: Any) -> dict[str, Any]:
    def number(name: str) -> int:
        # As under libvirt, a negative one is none.
        return max(int(specs.get(f"quota:{name}", 0)), 0)

    def bandwidth(way: str) -> dict[str, int] | None:
        rates = {each: number(f"vif_{way}_{each}") for each in ("average", "peak", "burst")}
        return rates if rates["average"] else None

    return {
        **{each: number(each) for each in ("cpu_shares", "cpu_period", "cpu_quota")},
        "disk": {rate: number(name) for name, rate in _DISK_LIMITS.items() if number(name)},
        **{each: bandwidth(each) for each in ("inbound", "outbound")},
    }


def _consistent(asked: Hardware) -> Hardware:
    if asked.firmware == "secure-boot" and not asked.is_q35:
        raise Unusable("Secure boot needs a q35 machine. Set hw_machine_type=q35 on the image.")
    if asked.is_q35 and "ide" in (asked.disk_bus, asked.cdrom_bus):
        raise Unusable("A q35 has no IDE bus. Use sata, or set hw_machine_type=pc on the image.")
    if asked.must_quiesce and not asked.has_guest_agent:
        return msgspec.structs.replace(asked, has_guest_agent=True)
    return asked
