"""Test hosts: namespaces that reach only the gateway and the data network."""

from collections.abc import Sequence

from nova_nested.agent import config as agent_config
from nova_nested.agent.process import Process
from nova_nested.lab import cgroups, layout, namespaces, ovn, programs
from nova_nested.lab.layout import Lab, LabError
from nova_nested.protocol import messages

_HOME = "/run/host"
_IDS_PER_HOST = messages.MAX_SERVERS * agent_config.IDS_PER_SERVER // 64


def start(lab: Lab, name: str) -> None:
    number = int(name.removeprefix("host-"))
    folder = lab.machine(name)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "wired").unlink(missing_ok=True)
    # The test hosts share one kernel, and so one space of user IDs.
    first_id = agent_config.Config.first_id + number * _IDS_PER_HOST
    (folder / "agent.conf").write_text(
        f"[agent]\nstate_dir = {_HOME}/state\nfirst_id = {first_id}\n"
    )

    group = cgroups.Cgroup.of(lab) / name
    group.create()
    hierarchies = [] if cgroups.is_unified() else list(cgroups.hierarchies())
    holder = namespaces.create(
        "host-init",
        [name, str(folder), str(lab.folder), *hierarchies],
        group,
        lab.log(name),
        _environment(lab),
        own_cgroup_root=True,
    )
    holder.remember(lab.pids / name)
    group.move_processes_to("init")
    _wire(lab, name, number, holder)
    (folder / "wired").touch()


def stop(lab: Lab, name: str) -> None:
    """As if its power were cut."""
    (cgroups.Cgroup.of(lab) / name).destroy()


def address(name: str) -> str:
    return f"{layout.UPLINK_PREFIX}.{10 + int(name.removeprefix('host-'))}"


def holder(lab: Lab, name: str) -> Process:
    found = Process.recall(lab.pids / name)
    if found is None:
        raise LabError(f"{name} is not running. See 'nova-nested-lab status'.")
    return found


def run_on(lab: Lab, name: str, command: Sequence[str]) -> int:
    return namespaces.inside(
        holder(lab, name),
        cgroups.Cgroup.of(lab) / name / "init",
        lambda: namespaces.become(command, _environment(lab)),
    )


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
    programs.run(lab, "nsenter", "--net", "--target", holder.pid, "ip", "-batch", "-", feed=inside)
