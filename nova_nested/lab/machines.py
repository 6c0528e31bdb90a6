"""Test hosts: namespaces that reach only the gateway and the data network."""

from collections.abc import Callable, Sequence

from nova_nested.agent import config as agent_config
from nova_nested.common.process import Process
from nova_nested.lab import (
    cgroups,
    daemons,
    debian,
    lan,
    layout,
    namespaces,
    ovn,
    programs,
    whole_machine,
)
from nova_nested.lab.layout import Lab, LabError
from nova_nested.lab.settings import Settings
from nova_nested.protocol import messages

_HOME = "/run/host"
_DEBIAN_ENVIRONMENT = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
}
_AWAIT_BOOT = """
    for _ in $(seq 300); do [ -S /run/systemd/private ] || sleep 0.1; done
    timeout 180 systemctl is-system-running --wait >/dev/null
"""
_IDS_PER_HOST = messages.MAX_SERVERS * agent_config.IDS_PER_SERVER // 64


def start(lab: Lab, name: str) -> None:
    if name == layout.MACHINE:
        whole_machine.power_on(lab)
        whole_machine.await_boot(lab)
        return
    folder = lab.machine(name)
    folder.mkdir(parents=True, exist_ok=True)
    if name == layout.OPERATOR:
        _start_operators(lab)
        return
    number = int(name.removeprefix("host-"))
    # The test hosts share one kernel, and so one space of user IDs.
    first_id = agent_config.Config.first_id + number * _IDS_PER_HOST
    settings = f"[agent]\nfirst_id = {first_id}\n"
    if name not in Settings.load(lab).systemd_hosts:
        (folder / "agent.conf").write_text(f"{settings}state_dir = {_HOME}/state\n")
    elif not _has_systemd(lab, name):
        files = {"etc/hostname": name, str(agent_config.DEFAULT_FILE).lstrip("/"): settings}
        debian.install(lab, folder / "root", files | _networkd_files(name))
    _boot(lab, name, lambda holder: _wire(lab, name, number, holder))


def _start_operators(lab: Lab) -> None:
    """Start the operator's machine. It shares the lab's network, so it must set none of that."""
    if not _has_systemd(lab, layout.OPERATOR):
        # systemd takes an empty unit for one that is masked.
        masked = (f"etc/systemd/system/systemd-{each}.service" for each in ("networkd", "sysctl"))
        files = {"etc/hostname": "localhost", **dict.fromkeys(masked, "")}
        debian.install(lab, lab.machine(layout.OPERATOR) / "root", files)
    _boot(lab, layout.OPERATOR, None)


def _boot(lab: Lab, name: str, wire: Callable[[Process], None] | None) -> None:
    """Boot a machine. Without `wire` it shares the lab's own network."""
    folder, group = lab.machine(name), cgroups.Cgroup.of(lab) / name
    (folder / "wired").unlink(missing_ok=True)
    # A machine that has shut itself down has left its groups.
    group.destroy()
    group.create()
    hierarchies = [] if cgroups.is_unified() else list(cgroups.hierarchies())
    holder = namespaces.create(
        "systemd-init" if _has_systemd(lab, name) else "host-init",
        [name, str(folder), str(lab.folder), *hierarchies],
        group,
        lab.log(name),
        _environment(lab),
        own_cgroup_root=True,
        own_network=wire is not None,
    )
    holder.remember(lab.pids / name)
    group.move_processes_to("init")
    if wire:
        wire(holder)
    (folder / "wired").touch()
    if _has_systemd(lab, name):
        run_on(lab, name, ["sh", "-c", _AWAIT_BOOT])


def stop(lab: Lab, name: str) -> None:
    """Stop a machine as if its power were cut."""
    if name == layout.MACHINE:
        daemons.stop(lab, name, kill=True)
    (cgroups.Cgroup.of(lab) / name).destroy()


def address(name: str) -> str:
    return f"{layout.UPLINK_PREFIX}.{10 + int(name.removeprefix('host-'))}"


def holder(lab: Lab, name: str) -> Process:
    found = Process.recall(lab.pids / name)
    if found is None:
        raise LabError(f"{name} is not running. See 'nova-nested-lab status'.")
    return found


def run_on(lab: Lab, name: str, command: Sequence[str]) -> int:
    if name == layout.MACHINE:
        return whole_machine.run_on(lab, command)
    environment = _DEBIAN_ENVIRONMENT if _has_systemd(lab, name) else _environment(lab)
    return namespaces.inside(
        holder(lab, name),
        cgroups.Cgroup.of(lab) / name / "init",
        lambda: namespaces.become(command, environment),
    )


def _has_systemd(lab: Lab, name: str) -> bool:
    return (lab.machine(name) / "root").exists()


def _networkd_files(name: str) -> dict[str, str]:
    def network(device: str, setting: str) -> str:
        return f"[Match]\nName={device}\n[Network]\nLinkLocalAddressing=no\n{setting}\n"

    files = {"eth0.network": network("eth0", f"Address={address(name)}/24")}
    for index, bridge in enumerate((f"br-{each}" for each in ovn.WIRES), 1):
        files[f"{bridge}.netdev"] = f"[NetDev]\nName={bridge}\nKind=bridge\n"
        files[f"{bridge}.network"] = network(bridge, "[Link]\nRequiredForOnline=no")
        files[f"eth{index}.network"] = network(f"eth{index}", f"Bridge={bridge}")
    return {f"etc/systemd/network/{file}": text for file, text in files.items()}


def _environment(lab: Lab) -> dict[str, str]:
    return {
        **lab.environment(),
        "HOME": "/run/tmp",
        "TMPDIR": "/run/tmp",
        "XDG_CACHE_HOME": "/run/tmp",
        agent_config.FILE_VARIABLE: f"{_HOME}/agent.conf",
    }


def _wire(lab: Lab, name: str, number: int, holder: Process) -> None:
    # After a restart, the devices of the old namespace may not be gone yet.
    uplink = f"up{number}-{holder.pid}"
    outside = f"""
        link add {uplink} type veth peer eth0 address 02:00:00:00:01:{number:02x} netns {holder.pid}
        link set {uplink} master uplink up
        link set {uplink} type bridge_slave isolated on
    """
    inside = f"""
        address add {address(name)}/24 dev eth0
        link set eth0 up
    """
    for index, (network, wire) in enumerate(ovn.WIRES.items(), 1):
        outside += f"""
            link add {wire}{number}-{holder.pid} type veth peer eth{index} netns {holder.pid}
            link set {wire}{number}-{holder.pid} master {wire} up
        """
        inside += f"""
            link add br-{network} type bridge
            link set eth{index} master br-{network} up
            link set br-{network} up
        """
    programs.run(lab, "ip", "-batch", "-", feed=outside)
    if not _has_systemd(lab, name):
        enter = ("nsenter", "--net", "--target", holder.pid)
        programs.run(lab, *enter, "ip", "-batch", "-", feed=inside)
        lan.rejoin(lab, name, holder)
