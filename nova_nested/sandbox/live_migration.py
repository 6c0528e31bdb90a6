"""Between which hosts a running VM may pass, and what is believed of its source. No I/O."""

from collections.abc import Iterable, Mapping
from typing import Any

from oslo_utils import units

from nova_nested.common import devices, names, workloads
from nova_nested.common.exceptions import Unusable
from nova_nested.db import records
from nova_nested.db.records import Status
from nova_nested.protocol import hardware, messages
from nova_nested.sandbox import disks, tickets

# Its firmware and TPM state. In a live migration, also its kernel, ramdisk and CD-ROMs.
MOST_STATE_BYTES, MOST_FILES_BYTES = 64 * units.Mi, 20 * units.Gi


def host_refusal(host: records.Host) -> str | None:
    """Why no VM can leave the host or come to it while running, if none can."""
    if host.needs_upgrade:
        return tickets.UPGRADE
    if not host.facts or not host.facts.hypervisor:
        return "The host cannot run VMs."
    if host.networking and host.networking.attachment == names.TRUNK:
        return "Neutron cannot bind a trunk's subport to two hosts, as a live migration needs."
    return None


def refusal(source: records.Host, destination: records.Host) -> str | None:
    if not disks.may_pass_unread(source, destination):
        return "A server on a delegated host moves only within its zone."
    return host_refusal(source) or host_refusal(destination)


def check_source(vm: messages.RunningVm, flavor: Any, destination: records.Host) -> None:
    """Raise Unusable unless the destination may be told this."""
    hypervisor = destination.facts and destination.facts.hypervisor
    if not hypervisor or hypervisor.qemu[:2] < vm.platform.qemu[:2]:
        version = ".".join(map(str, vm.platform.qemu[:2]))
        raise Unusable(
            f"The destination's QEMU is older than the VM's {version}. Upgrade QEMU there."
        )
    if vm.platform.has_bridge_windows and hardware.BRIDGE_WINDOWS not in hypervisor.features:
        raise Unusable("The destination's agent is older than the VM's. Upgrade the agent there.")
    if vm.root_bytes > largest_root(flavor):
        raise Unusable("The source says that the VM's disk is larger than its flavor.")


def largest_root(flavor: Any) -> int:
    """The most bytes that a source is believed about a VM's root disk."""
    return int((flavor.root_gb or disks.largest_copy_gb(flavor, "vm")) * units.Gi)


def why_cold(
    properties: Mapping[str, str],
    extra_specs: Mapping[str, str],
    zone: records.Zone,
    host: records.Host,
    others: Iterable[records.Host],
) -> str | None:
    """Why a drain has to stop a running server, as far as can be told before trying."""
    hypervisor = properties.get("img_hv_type", properties.get("hypervisor_type"))
    mode = properties.get("hw_vm_mode", properties.get("vm_mode"))
    if workloads.runtime_for(hypervisor, mode) != "vm":
        return "A container cannot be migrated live."
    if devices.DeviceRequest.of(extra_specs):
        return devices.NOT_LIVE
    has_tpm = "hw:tpm_version" in extra_specs or "hw_tpm_version" in properties
    if has_tpm and extra_specs.get("hw:tpm_secret_security") != "host":
        return "Nova migrates a TPM live only with hw:tpm_secret_security=host in the flavor."
    open_ones = [each for each in others if each.id != host.id and each.status is Status.READY]
    if open_ones and not any(are_alike(zone, host, each) for each in open_ones):
        return host_refusal(host) or "No other host has its CPU and attachment, and as new a QEMU."
    return host_refusal(host)


def are_alike(zone: records.Zone, source: records.Host, destination: records.Host) -> bool:
    """Whether a running VM can pass between the hosts, as far as their reports tell."""

    def kind(host: records.Host) -> tuple[object, tuple[int, ...]]:
        assert host.facts and host.facts.hypervisor
        cpu = zone.cpu_model or host.facts.hypervisor.cpu_digest
        attachment = host.networking and host.networking.attachment
        return (host.facts.kvm, cpu, attachment), host.facts.hypervisor.qemu[:2]

    if refusal(source, destination):
        return False
    (ours, our_qemu), (theirs, their_qemu) = kind(source), kind(destination)
    return ours == theirs and our_qemu <= their_qemu
