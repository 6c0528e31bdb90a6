"""What only some machines can do for a server, depending on their packages and their kernel."""

import enum


class Feature(enum.StrEnum):
    """A feature of a host. The agent reports those that it has among its capabilities."""

    # Containers can have volumes.
    CONTAINER_VOLUMES = "container-volumes"
    # The host unpacks container images that are compressed with bzip2.
    BZIP2_IMAGES = "bzip2-images"
    # The host unpacks container images that are compressed with xz.
    XZ_IMAGES = "xz-images"
    # The host unpacks container images that are compressed with zstd.
    ZSTD_IMAGES = "zstd-images"
    # The host unpacks container images in squashfs.
    SQUASHFS_IMAGES = "squashfs-images"
    # The host unpacks OCI archives and Docker archives.
    OCI_IMAGES = "oci-images"
    # VMs can have volumes.
    VM_VOLUMES = "vm-volumes"
    # VMs can boot with UEFI.
    UEFI = "uefi"
    # VMs can boot with UEFI Secure Boot.
    SECURE_BOOT = "secure-boot"
    # VMs can have an emulated TPM.
    TPM = "tpm"

    @property
    def runtime(self) -> str:
        return "container" if self in {Feature.CONTAINER_VOLUMES, *IMAGE_FORMATS} else "vm"


# Every host that runs containers reads tar, plain or under gzip.
_BY_MAGIC = {
    b"BZh": Feature.BZIP2_IMAGES,
    b"\xfd7zXZ\x00": Feature.XZ_IMAGES,
    b"\x28\xb5\x2f\xfd": Feature.ZSTD_IMAGES,
    b"hsqs": Feature.SQUASHFS_IMAGES,
}
MAGIC_BYTES = max(map(len, _BY_MAGIC))
IMAGE_FORMATS = frozenset({*_BY_MAGIC.values(), Feature.OCI_IMAGES})
VOLUMES = {"container": Feature.CONTAINER_VOLUMES, "vm": Feature.VM_VOLUMES}


def to_open(head: bytes) -> Feature | None:
    """The feature that a host needs to open a container image which starts with these bytes."""
    return next((each for magic, each in _BY_MAGIC.items() if head.startswith(magic)), None)
