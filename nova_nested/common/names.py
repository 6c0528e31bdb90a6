"""The names by which Nova, Placement and Neutron know delegated hosts."""

import re

from nova_nested.protocol.features import Feature

HYPERVISOR_TYPE = "nested"
# How the name of a server's event, or else its details, start if we wrote them for its user.
EVENT_PREFIX, DETAILS_PREFIX = "nested_", "The delegated host "
# The step that fails when a host cannot take a VM live.
LIVE_CHECK = "check_live_migration"

# Of our own calls on a host's queues in Nova.
# On Nova's broker, where any worker ends the exports of volumes that Nova's API is to free.
EXPORTS_TOPIC = "nova-nested-exports"
RPC_NAMESPACE, RPC_VERSION = "nova_nested", "1.0"

# On every delegated host. Scheduling forbids it unless the request names a nested zone.
HOST_TRAIT = "CUSTOM_NESTED_HOST"
# On a host that must take no server now. Once set at birth, the controller alone changes it.
CLOSED_TRAIT = "CUSTOM_NESTED_CLOSED"
# On every delegated host but the approved ones of trusted zones. The controller's too.
UNTRUSTED_TRAIT = "CUSTOM_NESTED_UNTRUSTED"
CONTROLLERS_TRAITS = frozenset({CLOSED_TRAIT, UNTRUSTED_TRAIT})
# On a pool's host until it is ready. Only a new server can wait for that.
STANDBY_TRAIT = "CUSTOM_NESTED_STANDBY"
KVM_TRAIT = "CUSTOM_NESTED_KVM"
RUNTIME_TRAITS = {
    "container": "CUSTOM_NESTED_RUNTIME_CONTAINER",
    "vm": "CUSTOM_NESTED_RUNTIME_VM",
}
# On a host that is known to lack the feature.
LACK_TRAITS = {each: f"CUSTOM_NESTED_NO_{each.name}" for each in Feature}
TRAITS = frozenset(
    {HOST_TRAIT, *CONTROLLERS_TRAITS, KVM_TRAIT, *RUNTIME_TRAITS.values(), *LACK_TRAITS.values()}
    | {STANDBY_TRAIT}
)

# Standard traits, by the feature of a host's QEMU that each stands for.
HARDWARE_TRAITS = {
    "firmware.bios": ("COMPUTE_FIRMWARE_BIOS", "HW_ARCH_X86_64"),
    "firmware.uefi": ("COMPUTE_FIRMWARE_UEFI", "COMPUTE_SECURITY_STATELESS_FIRMWARE"),
    "firmware.secure-boot": ("COMPUTE_SECURITY_UEFI_SECURE_BOOT",),
    "tpm.tpm-crb": ("COMPUTE_SECURITY_TPM_CRB",),
    "tpm.tpm-tis": tuple(
        f"COMPUTE_SECURITY_TPM_{each}"
        for each in ("TIS", "1_2", "2_0", "SECRET_SECURITY_USER", "SECRET_SECURITY_HOST")
    ),
    **{
        f"{kind}.{model}": (f"COMPUTE_{prefix}_{model.upper()}",)
        for kind, prefix, models in (
            ("bus", "STORAGE_BUS", "virtio scsi sata ide usb"),
            ("nic", "NET_VIF_MODEL", "virtio e1000 e1000e igb ne2k_pci pcnet rtl8139 vmxnet3"),
            ("video", "GRAPHICS_MODEL", "vga cirrus virtio qxl bochs vmvga none"),
        )
        for model in models.split()
    },
}

# What the hosts of a prepaid zone offer in place of each standard resource class.
PREPAID_CLASSES = {
    "VCPU": "CUSTOM_NESTED_VCPU",
    "MEMORY_MB": "CUSTOM_NESTED_MEMORY_MB",
    "DISK_GB": "CUSTOM_NESTED_DISK_GB",
}

_SERVICE = re.compile(r"nested-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")


def service_name(host_id: str) -> str:
    """The name of a host's compute service, node and resource provider."""
    return f"nested-{host_id}"


def host_id_of(nova_host: str | None) -> str | None:
    """The ID of the delegated host that has this name in Nova, if it is one."""
    match = _SERVICE.fullmatch(nova_host or "")
    return match[1] if match else None


def aggregate_name(zone_id: str) -> str:
    return f"nested-zone-{zone_id}"


def details_name(zone_id: str) -> str:
    """The name of a zone's second aggregate."""
    return f"{aggregate_name(zone_id)}-details"


def trunk_name(host_id: str) -> str:
    return service_name(host_id)


# On nova-api's list of zones, to show that our middleware is in its pipeline.
MIDDLEWARE_HEADER = "X-Nova-Nested"
# Our middleware's own routes, for our services alone.
SERVICES_PATH, HEARTBEATS_PATH = "/os-nested-services", "/os-nested-heartbeats"
AGGREGATE_PATH = "/os-nested-aggregates/{id}"
ENROLMENT_PATH = AGGREGATE_PATH + "/hosts/{host_id}"
DESTINATION_PATH = "/servers/{id}/os-nested-destination"
INCIDENTS_PATH = "/servers/{id}/os-nested-incidents"
# And one for the dashboard, open to whoever may see the server.
NOTES_PATH = "/servers/{id}/os-nested-notes"

# The scheduler hint by which a zone's owner names the host of a new server.
HOST_HINT = "nested_host"

BRIDGE, TRUNK, ADDRESS_PAIR, TUNNEL = "bridge", "trunk", "address-pair", "tunnel"
ATTACHMENTS = (TRUNK, TUNNEL, ADDRESS_PAIR, BRIDGE)
# In a port's binding profile: the host on which it is up, a slash, and something unique.
UP_ON = "nested_up_on"
