"""How a refusal names the features that a host lacks."""

from collections.abc import Collection

from nova_nested.protocol.features import Feature

_NEEDS = {
    Feature.CONTAINER_VOLUMES: "volumes in containers",
    Feature.BZIP2_IMAGES: "bzip2 images",
    Feature.XZ_IMAGES: "xz images",
    Feature.ZSTD_IMAGES: "zstd images",
    Feature.SQUASHFS_IMAGES: "squashfs images",
    Feature.OCI_IMAGES: "Docker and OCI images",
    Feature.VM_VOLUMES: "volumes in VMs",
    Feature.UEFI: "UEFI",
    Feature.SECURE_BOOT: "secure boot",
    Feature.TPM: "a TPM",
}
# Only the host knows its distribution's packages.
REMEDY = "The zone's owner can run 'nova-nested-agent check' there, and install what it names."


def refusal(who_lacks: str, features: Collection[Feature]) -> str:
    """The reason for a refusal. `who_lacks` is its start, such as "The host lacks"."""
    needs = " or ".join(words for each, words in _NEEDS.items() if each in features)
    return f"{who_lacks} support for {needs}. {REMEDY}"
