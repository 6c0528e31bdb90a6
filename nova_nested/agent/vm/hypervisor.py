"""What this host's QEMU has, and the platform that a VM gets of it."""

import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from nova_nested.agent.errors import AgentError, CommandFailed
from nova_nested.agent.system import commands
from nova_nested.agent.vm import firmware, qemu_devices, tpm
from nova_nested.protocol.hardware import BRIDGE_WINDOWS, Hardware, Hypervisor, Platform, Version
from nova_nested.protocol.messages import Size

# The second is RHEL's.
_PROGRAMS = ("qemu-system-x86_64", "/usr/libexec/qemu-kvm")
KVM = Path("/dev/kvm")
_GROUP_MAY_USE = 0o060
_EMULATED_CPU = "Nehalem"
# What these stand for changes with the host and with QEMU, so a VM gets them spelt out.
_VARYING_CPUS = ("host", "max")
_MOST_FEATURES = 1024
# An earlier emulator misses writes to memory that it is sending, since it does not reset the TLB.
# It does reset it, on a slower path, unless the memory is a multiple of 256 KiB.
_TRACKS_ALIGNED_MEMORY = (9, 0, 0)
_UNALIGNING_KIB = 64
# That path holds up QEMU's monitor for each page and vCPU, in a suspend too.
_MOST_UNALIGNED_MIB_BY_VCPUS = 8192


@dataclasses.dataclass(frozen=True)
class _Qemu:
    """What one build of QEMU says of itself."""

    version: Version
    # By name or alias: the name that has a version.
    machines: Mapping[str, str]
    # By model: its value for -cpu.
    cpus: Mapping[str, str]
    devices: frozenset[str]
    # The words of a value for -cpu that this QEMU takes only together with a PMU.
    needing_pmu: frozenset[str]


def program() -> str:
    return next(filter(commands.find, _PROGRAMS), _PROGRAMS[0])


def has_kvm() -> bool:
    """Whether the unprivileged QEMU can use KVM, which it reaches only through its group."""
    try:
        os.close(os.open(KVM, os.O_RDWR))
    except OSError:
        return False
    return KVM.stat().st_mode & _GROUP_MAY_USE == _GROUP_MAY_USE


def problems() -> list[str]:
    try:
        _installed()
    except (AgentError, OSError, ValueError) as error:
        return [f"QEMU does not report its features ({error}). Install QEMU again."]
    return []


def describe() -> Hypervisor:
    qemu = _installed()
    features = [
        BRIDGE_WINDOWS,
        *(f"firmware.{each}" for each in firmware.kinds()),
        *qemu_devices.features(qemu.devices, has_swtpm=not tpm.problems()),
        *(f"machine.{each}" for each in qemu.machines),
        *(f"cpu.{each}" for each in qemu.cpus),
    ]
    digest = hashlib.sha256(qemu.cpus[_usual_cpu()].encode()).hexdigest()
    return Hypervisor(qemu.version, digest, tuple(features[:_MOST_FEATURES]))


def platform_for(hardware: Hardware, size: Size, former: Platform | None) -> Platform:
    """The platform for a boot. A VM keeps its machine type for as long as QEMU has that."""
    if lacking := hardware.features.difference(describe().features):
        raise AgentError(
            f"This host lacks {min(lacking)}. Its owner can run 'nova-nested-agent check' on it, "
            "or move the server."
        )
    qemu, machine = _installed(), hardware.machine
    is_alike = former and ("q35" in former.machine) == hardware.is_q35
    if former and is_alike and machine in ("pc", "q35") and former.machine in qemu.machines:
        machine = former.machine
    cpu = qemu.cpus[hardware.cpu_model or _usual_cpu()]
    platform = Platform(qemu.version, has_kvm(), qemu.machines[machine], cpu)
    is_small = size.memory_mb * size.vcpus <= _MOST_UNALIGNED_MIB_BY_VCPUS
    # Secure boot's firmware needs whole MiB.
    unaligned = misses_writes(platform) and is_small and hardware.firmware != "secure-boot"
    return replace(platform, has_unaligned_memory=unaligned, has_bridge_windows=True)


def misses_writes(platform: Platform) -> bool:
    """Whether its memory would arrive stale if it were sent while the guest runs."""
    tracks_all = platform.kvm or platform.qemu >= _TRACKS_ALIGNED_MEMORY
    return not (tracks_all or platform.has_unaligned_memory)


def memory_size(memory_mb: int, platform: Platform | None) -> str:
    is_unaligned = platform and platform.has_unaligned_memory
    return f"{memory_mb * 1024 - _UNALIGNING_KIB}K" if is_unaligned else f"{memory_mb}M"


def version() -> Version:
    return _installed().version


def check(platform: Platform) -> None:
    """Raise unless memory that comes from this platform can run here."""
    if platform.kvm != has_kvm():
        raise AgentError(
            "Of the two hosts, one has KVM and the other emulates its VMs. Use a cold migration, "
            "or another host."
        )
    if platform.machine not in _installed().machines:
        raise AgentError(
            f"The host's QEMU lacks the machine type {platform.machine}. Use another host, or "
            "have its QEMU upgraded."
        )
    try:
        _ask([*arguments(platform), "-m", "16M"], [])
    except CommandFailed as error:
        words = error.output.strip().partition("\n")[0].partition(": ")[2]
        raise AgentError(f"The host cannot run the VM's CPU: {words}") from None


def arguments(
    platform: Platform, machine_options: str = "", cpu_options: str = "", has_pmu: bool = False
) -> list[str]:
    left_out = frozenset() if has_pmu else _installed().needing_pmu
    cpu = ",".join(each for each in platform.cpu.split(",") if each not in left_out)
    cpu += cpu_options + ",pmu=on" * has_pmu
    # Without "enforce", QEMU would leave out a feature that the guest is using.
    return [
        *("-machine", platform.machine + machine_options),
        *("-accel", "kvm" if platform.kvm else "tcg,tb-size=128"),
        *("-cpu", f"{cpu},enforce=on"),
    ]


def _usual_cpu() -> str:
    return "host" if has_kvm() else _EMULATED_CPU


def _installed() -> _Qemu:
    file = Path(commands.find(program()) or program()).stat()
    return _probe(has_kvm(), file.st_ino, file.st_mtime_ns)


@functools.lru_cache(1)
def _probe(kvm: bool, *build: int) -> _Qemu:
    varying = _VARYING_CPUS[not kvm :]
    # These models have a PMU unless they are told otherwise. The base that they expand to has none.
    models = [{"name": varying[0], "props": {"pmu": False}}, *({"name": each} for each in varying)]
    build_of, machines, cpus, devices, without_pmu, *expansions = _ask(
        ["-machine", "none", "-accel", "kvm" if kvm else "tcg,tb-size=1"],
        [
            *((f"query-{each}", {}) for each in ("version", "machines", "cpu-definitions")),
            ("qom-list-types", {"implements": "device"}),
            *(("query-cpu-model-expansion", {"type": "static", "model": each}) for each in models),
        ],
    )
    named = {each["name"]: each["name"] for each in machines}
    named |= {each["alias"]: each["name"] for each in machines if "alias" in each}
    usable = (c["name"] for c in cpus if c["migration-safe"] and not c["unavailable-features"])
    return _Qemu(
        version=tuple(build_of["qemu"][each] for each in ("major", "minor", "micro")),
        machines={k: v for k, v in named.items() if v.startswith(("pc-i440fx-", "pc-q35-"))},
        cpus={each: each for each in usable if each != "base"}
        | {name: _spelt_out(each["model"]) for name, each in zip(varying, expansions, strict=True)},
        devices=frozenset(each["name"] for each in devices),
        needing_pmu=frozenset(
            f"{name}=on"
            for name, value in expansions[0]["model"]["props"].items()
            if value is True and not without_pmu["model"]["props"].get(name)
        ),
    )


def _spelt_out(model: Mapping[str, Any]) -> str:
    """Spell a CPU model out on a static base, which has no features and never changes."""
    given = {name: value for name, value in sorted(model["props"].items()) if value is not False}
    values = {k: "on" if v is True else str(v).replace(",", " ") for k, v in given.items()}
    return ",".join([model["name"], *(f"{name}={value}" for name, value in values.items())])


def _ask(machine: Sequence[str], questions: Sequence[tuple[str, Any]]) -> list[Any]:
    """Ask a QEMU that runs no guest, and return its answers."""
    script = [("qmp_capabilities", {}), *questions, ("quit", {})]
    printed = commands.run(
        *(program(), "-S", "-nodefaults", "-no-user-config", "-display", "none", "-qmp", "stdio"),
        *machine,
        feed="".join(json.dumps({"execute": name, "arguments": more}) for name, more in script),
    )
    answers = (line for line in printed.splitlines() if line.startswith('{"return"'))
    return [json.loads(each)["return"] for each in answers][1 : 1 + len(questions)]
