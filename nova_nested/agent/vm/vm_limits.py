"""Holding a VM to its flavor's quotas of CPU, disk and network."""

import contextlib
from collections.abc import Collection
from pathlib import Path

from nova_nested.agent.errors import AgentError, CommandFailed
from nova_nested.agent.network import devices
from nova_nested.agent.state.server import Places
from nova_nested.agent.system import cgroup, commands
from nova_nested.agent.vm import monitor
from nova_nested.protocol.hardware import Bandwidth, Limits

_CGROUPS = Path("/sys/fs/cgroup")
_USUAL_PERIOD, _USUAL_SHARES, _USUAL_WEIGHT, _HIGHEST_WEIGHT = 100_000, 1024, 100, 10_000
_DISK_LIMITS = ("bps", "bps_rd", "bps_wr", "iops", "iops_rd", "iops_wr")
# A segment that the guest has not split yet must fit.
_SMALLEST_BURST_KIB = 128


def cpu_prefix(server_id: str, limits: Limits, vcpus: int) -> list[str]:
    """The start of a command line that is held to them."""
    if not limits.cpu_shares and not limits.cpu_quota:
        return []
    period, quota = limits.cpu_period or _USUAL_PERIOD, limits.cpu_quota * vcpus
    shares = limits.cpu_shares or _USUAL_SHARES
    weight = min(max(shares * _USUAL_WEIGHT // _USUAL_SHARES, 1), _HIGHEST_WEIGHT)
    if cgroup.is_by_systemd():
        settings = [f"CPUWeight={weight}", f"CPUQuotaPeriodSec={period}us"]
        settings += [f"CPUQuota={max(quota * 100 // period, 1)}%"] if quota else []
        scope = ("--scope", "--quiet", "--collect", "--slice=machine.slice")
        unit = f"--unit=nova-nested-{server_id}"
        return ["systemd-run", *scope, unit, *(f"--property={each}" for each in settings)]
    folder = _cpu_group(server_id)
    values: dict[str, object]
    values = {"cpu.shares": shares, "cpu.cfs_period_us": period, "cpu.cfs_quota_us": quota or -1}
    if folder.parent == _CGROUPS:
        (_CGROUPS / "cgroup.subtree_control").write_text("+cpu")
        values = {"cpu.weight": weight, "cpu.max": f"{quota or 'max'} {period}"}
    folder.mkdir(exist_ok=True)
    for name, value in values.items():
        (folder / name).write_text(str(value))
    return ["sh", "-ec", 'echo $$ >"$0"; exec "$@"', str(folder / "cgroup.procs")]


def limit_disks(places: Places, limits: Limits, nodes: Collection[str]) -> None:
    rates = dict.fromkeys(_DISK_LIMITS, 0) | limits.disk
    for drive in monitor.execute(places, "query-block") if limits.disk else ():
        if drive.get("inserted", {}).get("node-name") in nodes:
            monitor.execute(places, "block_set_io_throttle", {"id": drive["qdev"], **rates})


def limit_interface(server_id: str, limits: Limits, tap: str) -> None:
    """What goes to the guest is delayed. What comes from it can only be dropped."""
    if rate := limits.inbound:
        _shape(tap, rate)
    if rate := limits.outbound:
        _police(server_id, rate, tap)


def repair_interface(server_id: str, limits: Limits, tap: str) -> None:
    """Put back the limit that another program has flushed from nftables."""
    if limits.outbound and tap in devices.present():
        try:
            commands.run("nft", f"list chain {_table(server_id)} {tap}")
        except CommandFailed:
            _police(server_id, limits.outbound, tap)


def limit_spliced(limits: Limits, carrier: str) -> None:
    """Frames that tc redirects to a trunk's VLAN or a tunnel's tap never get to nftables."""
    if not limits.outbound or carrier not in devices.present():
        return
    if "htb" not in commands.run("tc", "qdisc", "show", "dev", carrier):
        _shape(carrier, limits.outbound)


def _police(server_id: str, rate: Bandwidth, tap: str) -> None:
    chain, burst = f"{_table(server_id)} {tap}", max(rate.burst, _SMALLEST_BURST_KIB)
    commands.run(
        *("nft", "-f", "-"),
        feed=f"add table {_table(server_id)}\nadd chain {chain}\ndelete chain {chain}\n"
        f'add chain {chain} {{ type filter hook ingress device "{tap}" priority 0; }}\n'
        f"add rule {chain} limit rate over {rate.average * 1000} bytes/second "
        f"burst {burst * 1024} bytes drop\n",
    )


def _shape(device: str, rate: Bandwidth) -> None:
    commands.run("tc", "qdisc", "add", "dev", device, "root", "handle", "1:", "htb", "default", 1)
    commands.run(
        *("tc", "class", "add", "dev", device, "parent", "1:", "classid", "1:1", "htb"),
        *("rate", f"{rate.average}kbps", "ceil", f"{rate.peak or rate.average}kbps"),
        *(("burst", f"{rate.burst}kb") if rate.burst else ()),
    )


def remove(server_id: str, limits: Limits) -> None:
    with contextlib.suppress(OSError):
        _cpu_group(server_id).rmdir()
    if limits.outbound:
        with contextlib.suppress(AgentError):
            commands.run("nft", f"delete table {_table(server_id)}")


def _cpu_group(server_id: str) -> Path:
    is_unified = (_CGROUPS / "cgroup.controllers").exists()
    return _CGROUPS / ("" if is_unified else "cpu") / f"nova-nested-{server_id}"


def _table(server_id: str) -> str:
    return f"netdev nova-nested-{server_id}"
