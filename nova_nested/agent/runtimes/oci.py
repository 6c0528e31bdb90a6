"""The OCI runtime configuration of a container."""

import errno
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from nova_nested.agent.config import IDS_PER_SERVER
from nova_nested.agent.runtimes import cgroup
from nova_nested.agent.runtimes.launch import Launch
from nova_nested.agent.server import ServerRecord

_CPU_PERIOD = 100_000
_TASKS_PER_VCPU = 2048
_MIB = 1024 * 1024
_HOSTNAME_BYTES = 64

# A guest is a whole system. These count only inside its own user namespace.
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
_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_MASKED = ["/proc/kcore", "/proc/keys", "/proc/timer_list", "/sys/firmware"]
_INERT = ["nosuid", "noexec", "nodev"]


CONFIG_DRIVE, RESCUED, CPU_INFO = "/config-drive", "/rescued", "/proc/cpuinfo"
_BIND_OPTIONS = {CONFIG_DRIVE: ["ro", *_INERT], RESCUED: ["nodev"], CPU_INFO: ["ro", *_INERT]}


def configuration(
    server: ServerRecord, init: Launch, root: Path, bound: Mapping[str, Path]
) -> dict[str, Any]:
    """`bound` holds files and folders to show in the container, by their place there."""
    sets = ("bounding",) if init.user.uid else ("bounding", "effective", "permitted")
    spec = server.spec
    ids = [{"containerID": 0, "hostID": server.first_id, "size": IDS_PER_SERVER}]
    memory = spec.size.memory_mb * _MIB
    return {
        "ociVersion": "1.0.2",
        "hostname": spec.hostname.encode()[:_HOSTNAME_BYTES].decode(errors="ignore"),
        "root": {"path": str(root)},
        "process": {
            "terminal": True,
            **msgspec.to_builtins(init),
            "env": [
                *([] if any(each.startswith("PATH=") for each in init.env) else [_PATH]),
                "container=nova-nested",
                f"container_uuid={spec.id}",
                *init.env,
            ],
            "capabilities": dict.fromkeys(sets, _CAPABILITIES),
        },
        "mounts": [
            _mount("/proc", "proc", *_INERT),
            _mount("/dev", "tmpfs", "nosuid", "mode=755", "size=1m"),
            _mount(
                "/dev/pts", "devpts", "nosuid", "noexec", "newinstance", "ptmxmode=0666", "max=256"
            ),
            _mount("/dev/shm", "tmpfs", "nosuid", "nodev", "mode=1777"),
            _mount("/dev/mqueue", "mqueue", *_INERT),
            _mount("/run", "tmpfs", "nosuid", "nodev", "mode=755"),
            _mount("/sys", "sysfs", *_INERT, "ro"),
            _mount("/sys/fs/cgroup", "cgroup", *_INERT, "rw"),
            *(
                {**_mount(place, "bind", "bind", *_BIND_OPTIONS[place]), "source": str(source)}
                for place, source in bound.items()
            ),
        ],
        "linux": {
            "namespaces": [
                {"type": kind}
                for kind in ("user", "pid", "network", "ipc", "uts", "mount", "cgroup")
            ],
            "uidMappings": ids,
            "gidMappings": ids,
            "cgroupsPath": cgroup.path_for(spec.id),
            "resources": {
                # "swap" counts memory and swap together.
                "memory": {"limit": memory, "swap": memory},
                "cpu": {"period": _CPU_PERIOD, "quota": spec.size.vcpus * _CPU_PERIOD},
                "pids": {"limit": spec.size.vcpus * _TASKS_PER_VCPU},
            },
            "maskedPaths": _MASKED,
            "seccomp": {
                "defaultAction": "SCMP_ACT_ALLOW",
                "architectures": _SECCOMP_ARCHITECTURES.get(platform.machine(), []),
                "syscalls": [
                    {
                        "names": _BARRED_SYSCALLS,
                        "action": "SCMP_ACT_ERRNO",
                        "errnoRet": errno.ENOSYS,
                    }
                ],
            },
        },
    }


def cpu_info(vcpus: int) -> str:
    """The host's, cut down: many programs start a thread for each processor that is listed."""
    blocks = Path(CPU_INFO).read_text().split("\n\n")
    surplus = [each for each in blocks if each.startswith("processor")][vcpus:]
    return "\n\n".join(each for each in blocks if each not in surplus)


def _mount(destination: str, kind: str, *options: str) -> dict[str, Any]:
    return {"destination": destination, "type": kind, "source": kind, "options": list(options)}
