"""What `check` and `join` say of the machine."""

import os
from collections.abc import Iterator

from nova_nested.agent.config import Config
from nova_nested.agent.devices.pci import iommu
from nova_nested.agent.network import forwarding, vlans
from nova_nested.agent.system import distribution, plugins, selinux

_COMFORTS = {
    "lxcfs": "a system container's own memory and uptime",
    "tc": "pausing containers, and limits on bandwidth",
}


def runtime_problems(config: Config) -> dict[str, list[str]]:
    runtimes = plugins.load("runtimes", config)
    return {name: runtimes[name].problems() for name in sorted(runtimes)}


def listing(problems: dict[str, list[str]]) -> str:
    return "\n".join(f"{name}: {' '.join(found) or 'ready'}" for name, found in problems.items())


def feature_problems(config: Config) -> dict[str, list[str]]:
    """What each feature lacks, for the runtimes that work."""
    runtimes = plugins.load("runtimes", config)
    usable = (runtimes[name] for name in sorted(runtimes) if not runtimes[name].problems())
    return {feature.value: found for each in usable for feature, found in each.features().items()}


def lesser_problems(config: Config) -> Iterator[str]:
    runtimes = plugins.load("runtimes", config)
    for name, runtime in runtimes.items():
        if os.geteuid() == 0 and not runtime.problems():
            yield from (f"{name}: {each}" for each in runtime.shortcomings())
    for program, use in _COMFORTS.items():
        yield from (f"{use}: {each}" for each in distribution.missing(program))
    yield from (f"trunk: {each}" for each in vlans.problems())
    if not runtimes["vm"].problems() and (lack := iommu.problem()):
        yield f"PCI devices for VMs: {lack}"
    if os.geteuid() != 0:
        yield "Only root can try the kernel, swtpm and the firewall. Use sudo for a whole check."


def policy_problems(config: Config) -> Iterator[str]:
    """How the machine's firewall and SELinux stand in the way."""
    yield from (f"network: {each}" for each in forwarding.problems(config))
    yield from (f"selinux: {each}" for each in selinux.problems())
