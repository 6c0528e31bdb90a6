"""What this machine lacks for containers, and for each of their features."""

from pathlib import Path

from nova_nested.agent.config import IDS_PER_SERVER, Config
from nova_nested.agent.system import distribution, ext4, mounts, trials
from nova_nested.agent.system.id_map import IdMap
from nova_nested.protocol.features import Feature

_PROGRAMS = (
    *("find", "grep", "gzip", "ip", "mkfs.ext4", "mount", "nft", "nsenter"),
    *("prlimit", "setpriv", "tar", "unshare"),
)
_PROGRAMS_OF = {
    Feature.CONTAINER_VOLUMES: ("blkid", "nbdfuse", "qemu-img", "qemu-storage-daemon"),
    Feature.BZIP2_IMAGES: ("bzip2",),
    Feature.XZ_IMAGES: ("xz",),
    Feature.ZSTD_IMAGES: ("zstd",),
    Feature.SQUASHFS_IMAGES: ("unsquashfs",),
    Feature.OCI_IMAGES: ("skopeo", "umoci"),
}
_FUSE = Path("/dev/fuse")
_TRIAL_BYTES = 1024**2


def problems(oci_runtime: str) -> list[str]:
    found = distribution.missing(oci_runtime, *_PROGRAMS)
    if not Path("/dev/loop-control").exists():
        found.append("There are no loop devices. Run 'modprobe loop'.")
    limit = Path("/proc/sys/user/max_user_namespaces")
    if not limit.exists() or not int(limit.read_text()):
        found.append("User namespaces are off. Raise the sysctl user.max_user_namespaces.")
    if not found and (failure := _MOUNTING.failure("mkfs.ext4")):
        found.append(
            f"A container's disk does not mount ({failure}). "
            "Use a kernel that has loop devices and ID-mapped mounts of ext4."
        )
    return found


def features() -> dict[Feature, list[str]]:
    return {each: lacking_for(each) for each in _PROGRAMS_OF}


def lacking_for(feature: Feature) -> list[str]:
    found = distribution.missing(*_PROGRAMS_OF[feature])
    if feature is Feature.CONTAINER_VOLUMES and not _FUSE.exists():
        found.append(f"There is no {_FUSE}. Run 'modprobe fuse'.")
    return found


def _mount_a_disk() -> None:
    """Mount a disk as each container's is. No other part of a container needs a newer kernel."""

    def mount() -> None:
        ext4.make(stage / "file", _TRIAL_BYTES)
        mounts.loop(stage / "file", stage / "disk", "nosymfollow")
        try:
            ids = IdMap(Config.first_id, IDS_PER_SERVER)
            mounts.bind_shifted(stage / "disk", stage / "root", ids)
        finally:
            # If the folder went while the namespace lasts, the kernel would leave the disk on the
            # stage, whose file it holds open. Neither would ever be freed.
            mounts.detach(stage)

    with trials.folder() as folder:
        mounts.privately(stage := Path(folder), mount)


_MOUNTING = trials.Trial(_mount_a_disk)
