"""The OCI runtime configuration of a container."""

import errno
import os
import platform
import resource
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from nova_nested.agent.container.device_edits import Staged
from nova_nested.agent.container.launch import Launch
from nova_nested.agent.container.started import Started
from nova_nested.agent.state.server import ServerRecord
from nova_nested.agent.system import cgroup
from nova_nested.protocol.messages import Size

_CPU_PERIOD = 100_000
_TASKS_PER_VCPU = 2048
_MIB = 1024 * 1024
_HOSTNAME_BYTES = 64
# Older kernels refuse a range that ends above this.
_HIGHEST_PING_GROUP = 2**31 - 1

# Enough for a whole system, or a container engine. These count only inside its own user namespace.
_CAPABILITIES = [
    f"CAP_{name}"
    for name in (
        *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "DAC_READ_SEARCH", "FOWNER", "FSETID"),
        *("IPC_LOCK", "IPC_OWNER", "KILL", "LEASE", "MKNOD", "NET_ADMIN", "NET_BIND_SERVICE"),
        *("NET_BROADCAST", "NET_RAW", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_ADMIN"),
        *("SYS_BOOT", "SYS_CHROOT", "SYS_NICE", "SYS_PTRACE", "SYS_RESOURCE", "SYS_TTY_CONFIG"),
    )
]

# Kernel interfaces that no namespace contains, or with a record of letting containers out.
# Programs take ENOSYS as an old kernel, and fall back.
_BARRED_SYSCALLS = [
    *("acct", "add_key", "bpf", "delete_module", "finit_module", "init_module"),
    *("io_uring_enter", "io_uring_register", "io_uring_setup", "ioperm", "iopl"),
    *("kexec_file_load", "kexec_load", "keyctl", "open_by_handle_at", "perf_event_open"),
    *("request_key", "swapoff", "swapon", "syslog", "userfaultfd"),
]
_SECCOMP_ARCHITECTURES = {
    "x86_64": ["SCMP_ARCH_X86_64", "SCMP_ARCH_X86", "SCMP_ARCH_X32"],
    "aarch64": ["SCMP_ARCH_AARCH64", "SCMP_ARCH_ARM"],
}
_MASKED = [
    *("/proc/acpi", "/proc/asound", "/proc/kcore", "/proc/keys", "/proc/latency_stats"),
    *("/proc/sched_debug", "/proc/scsi", "/proc/timer_list", "/proc/timer_stats"),
    *("/sys/devices/virtual/powercap", "/sys/firmware"),
]
_INERT = ["nosuid", "noexec", "nodev"]
_USUAL_OPEN_FILES, _MOST_OPEN_FILES = 1024, 1024**2

CONFIG_DRIVE, RESCUED = "/config-drive", "/rescued"
CPU_INFO, CPUS_ONLINE = "/proc/cpuinfo", "/sys/devices/system/cpu/online"
# A user namespace within a system may mount these only while one of each has nothing over it.
# Engines search /dev for the devices of a privileged container, and know to skip LXC's folder.
UNCOVERED = {"/proc": "/dev/.lxc/proc", "/sys": "/dev/.lxc/sys"}
# Both act only within the namespaces of whoever opens them.
DEVICES = {"/dev/fuse": (10, 229), "/dev/net/tun": (10, 200)}
_BIND_OPTIONS = {
    **{each: ["ro", *_INERT] for each in (CONFIG_DRIVE, CPU_INFO, CPUS_ONLINE)},
    **{each: ["nosuid", "noexec"] for each in DEVICES},
}


def configuration(
    server: ServerRecord,
    started: Started,
    root: Path,
    bound: Mapping[str, Path],
    disks: Mapping[str, Path],
    sync_settings: Mapping[str, Any],
    devices: Staged,
) -> dict[str, Any]:
    """The OCI configuration. `bound` and `disks` are paths to show, by place in the container."""
    spec, is_application = server.spec, started.launch.is_application
    extents = started.ids.extents
    ids = [{"containerID": e.guest, "hostID": e.host, "size": e.size} for e in extents]
    last_ids = (each.guest + each.size - 1 for each in extents)
    # As Docker sets them.
    for_any_user = {
        "net.ipv4.ip_unprivileged_port_start": "0",
        "net.ipv4.ping_group_range": f"0 {max(n for n in last_ids if n <= _HIGHEST_PING_GROUP)}",
    }
    return {
        "ociVersion": "1.0.2",
        "hostname": spec.hostname.encode()[:_HOSTNAME_BYTES].decode(errors="ignore"),
        "root": {"path": str(root)},
        "process": process(started.launch),
        "mounts": _mounts(bound, disks, devices, is_application),
        "hooks": devices.hooks,
        "annotations": devices.annotations,
        "linux": {
            "namespaces": [
                {"type": kind}
                for kind in ("user", "pid", "network", "ipc", "uts", "mount", "cgroup")
            ],
            "uidMappings": ids,
            "gidMappings": ids,
            "sysctl": for_any_user if is_application else {},
            "cgroupsPath": cgroup.path_for(spec.id),
            "resources": _resources(spec.size, spec.swap_mb, started, devices),
            "maskedPaths": _MASKED,
            "seccomp": _seccomp(sync_settings),
        },
    }


def process(launch: Launch) -> dict[str, Any]:
    sets = ("bounding",) if launch.user.uid else ("bounding", "effective", "permitted")
    files = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], _MOST_OPEN_FILES)
    # An init raises those of its services itself, and some of them cannot bear more.
    soft = files if launch.is_application else min(files, _USUAL_OPEN_FILES)
    return {
        "terminal": True,
        "args": launch.args,
        "env": launch.env,
        "cwd": launch.cwd,
        "user": msgspec.to_builtins(launch.user),
        "capabilities": dict.fromkeys(sets, _CAPABILITIES),
        "rlimits": [{"type": "RLIMIT_NOFILE", "soft": soft, "hard": files}],
    }


def cpu_info(vcpus: int) -> str:
    """The host's, cut down: many programs start a thread for each processor that is listed."""
    blocks = Path(CPU_INFO).read_text().split("\n\n")
    surplus = [each for each in blocks if each.startswith("processor")][vcpus:]
    return "\n\n".join(each for each in blocks if each not in surplus)


def cpu_list(started: Started) -> str:
    return ",".join(map(str, started.cpus))


def _seccomp(sync_settings: Mapping[str, Any]) -> dict[str, Any]:
    barred = {"names": _BARRED_SYSCALLS, "action": "SCMP_ACT_ERRNO", "errnoRet": errno.ENOSYS}
    sync = {"names": ["sync"], "action": "SCMP_ACT_NOTIFY"}
    return {
        "defaultAction": "SCMP_ACT_ALLOW",
        # A call by any other ABI kills its thread.
        "architectures": _SECCOMP_ARCHITECTURES.get(platform.machine(), []),
        "syscalls": [barred, sync] if sync_settings else [barred],
        **sync_settings,
    }


def _resources(size: Size, swap_mb: int, started: Started, devices: Staged) -> dict[str, Any]:
    memory, pinned = size.memory_mb * _MIB, {"cpus": cpu_list(started)} if started.cpus else {}
    allowed = (
        {"allow": True, "type": "c", "major": major, "minor": minor, "access": "rw"}
        for major, minor in DEVICES.values()
    )
    return {
        # "swap" counts memory and swap together.
        "memory": {"limit": memory, "swap": memory + swap_mb * _MIB},
        "cpu": {"period": _CPU_PERIOD, "quota": size.vcpus * _CPU_PERIOD, **pinned},
        "pids": {"limit": size.vcpus * _TASKS_PER_VCPU},
        "devices": [{"allow": False, "access": "rwm"}, *allowed, *devices.rules],
    }


def _mounts(
    bound: Mapping[str, Path], disks: Mapping[str, Path], devices: Staged, is_application: bool
) -> list[dict[str, Any]]:
    terminals = ("newinstance", "ptmxmode=0666", "mode=0620", "gid=5", "max=256")
    for_system = [
        # Only to have the folders: crun mounts proc and sysfs nowhere but at the top.
        *(_mount(each, "tmpfs", "ro") for each in UNCOVERED.values()),
        # Late, so that no link in the image can put another mount into it.
        _mount("/run", "tmpfs", "nosuid", "nodev", "mode=755"),
    ]
    given = [*(_bind(at, source) for at, source in disks.items()), *devices.mounts]
    in_run = [each for each in given if PurePosixPath(each["destination"]).is_relative_to("/run")]
    return [
        _mount("/proc", "proc", *_INERT),
        _mount("/dev", "tmpfs", "nosuid", "mode=755", "size=1m"),
        _mount("/dev/pts", "devpts", "nosuid", "noexec", *terminals),
        _mount("/dev/shm", "tmpfs", "nosuid", "nodev", "mode=1777"),
        _mount("/dev/mqueue", "mqueue", *_INERT),
        _mount("/sys", "sysfs", *_INERT, "ro"),
        _mount("/sys/fs/cgroup", "cgroup", *_INERT, "rw"),
        *(each for each in given if each not in in_run),
        *(_bind(at, source) for at, source in bound.items()),
        *([] if is_application else for_system),
        *in_run,
    ]


def _bind(destination: str, source: Path) -> dict[str, Any]:
    """Describe a bind mount. A user namespace must ask for read-only where the source is so."""
    usual = ["nodev", *["ro"] * bool(os.statvfs(source).f_flag & os.ST_RDONLY)]
    options = _BIND_OPTIONS.get(destination, usual)
    return {**_mount(destination, "bind", "bind", *options), "source": str(source)}


def _mount(destination: str, kind: str, *options: str) -> dict[str, Any]:
    return {"destination": destination, "type": kind, "source": kind, "options": list(options)}
