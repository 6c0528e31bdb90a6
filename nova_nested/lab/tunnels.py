"""Two tunnel services. The second has an OVN chassis of its own, with no provider network."""

import dataclasses
from pathlib import Path

from nova_nested.lab import daemons, layout, ovn, programs, redundancy
from nova_nested.lab.daemons import Daemon
from nova_nested.lab.layout import Lab
from nova_nested.lab.settings import Settings

SECOND_CHASSIS = "network-node"
_INSIDE = ("ip", "netns", "exec", SECOND_CHASSIS)
_FOLDER = Path("/run", SECOND_CHASSIS)
_ENVIRONMENT = {"OVS_RUNDIR": str(_FOLDER), "OVN_RUNDIR": str(_FOLDER)}
# As by its unit.
_CONFINED = (
    *("setpriv", "--no-new-privs"),
    "--bounding-set=-all,+net_admin,+setuid,+setgid,+kill,+dac_override",
)
# From the range for benchmarks. Geneve between the two chassis, in Open vSwitch's own code.
_UNDERLAY = "198.18.0"
_JOIN_UNDERLAY = """
    ovs-vsctl add-br br-underlay -- set bridge br-underlay datapath_type=netdev \\
        -- add-port br-underlay underlay -- set open . external_ids:ovn-encap-ip=$0
    sysctl -qw net.ipv6.conf.underlay.disable_ipv6=1
    ip link set underlay mtu 1600 arp off up
    ip address add $0/24 dev br-underlay
    ip link set br-underlay up
"""


def services(lab: Lab, settings: Settings) -> list[Daemon]:
    def copy(number: int, *inside: str) -> Daemon:
        files = (lab.etc / "nova-nested.conf", lab.etc / f"tunnel-{number}.conf")
        command = [
            *inside,
            *_CONFINED,
            "nova-nested-tunnel",
            *(f"--config-file={each}" for each in files),
        ]
        return Daemon(f"nested-tunnel-{number}", command, "is running")

    return [copy(1)] if settings.ovs else [copy(1), copy(2, *_INSIDE)]


def chassis(settings: Settings) -> list[Daemon]:
    """The second machine's Open vSwitch and ovn-controller, in the order in which they start."""
    database = ("ovsdb-server", _FOLDER / "conf.db", f"--remote=punix:{_FOLDER}/db.sock")
    found = [
        _on_chassis("ovsdb", "(Open vSwitch)", *database, *ovn.LOGGING),
        _on_chassis("switch", "connected", "ovs-vswitchd", "--pidfile", *ovn.LOGGING),
        _on_chassis("controller", "connected", "ovn-controller", *ovn.LOGGING),
    ]
    return [] if settings.ovs else found


def files(lab: Lab) -> dict[str, str]:
    places = {1: (layout.FAKE_COMPUTE, "/run/openvswitch"), 2: (SECOND_CHASSIS, _FOLDER)}
    return {
        f"tunnel-{number}.conf": f"[tunnel]\nhost = {host}\nhost_mbps = 20000\n"
        f"state_dir = {lab.run}/tunnel-{number}\nmonitor_port = {layout.TUNNEL_MONITOR_PORT}\n"
        f"[os_vif_ovs]\novsdb_connection = unix:{folder}/db.sock\n"
        for number, (host, folder) in places.items()
    }


def start(lab: Lab) -> None:
    settings = dataclasses.replace(Settings.load(lab), tunnels=True)
    settings.save(lab)
    if not settings.ovs and not _FOLDER.exists():
        _add_chassis(lab, settings)
    for daemon in (each for each in chassis(settings) if not daemons.find(lab, each.name)):
        daemons.start(lab, daemon).wait()
    stopped = (each for each in services(lab, settings) if not daemons.find(lab, each.name))
    for each in [daemons.start(lab, each) for each in stopped]:
        each.wait()


def retire(lab: Lab) -> None:
    settings = dataclasses.replace(Settings.load(lab), tunnels=False)
    for each in services(lab, settings):
        daemons.stop(lab, each.name)
        programs.run(lab, *each.command, "--retire")
    settings.save(lab)


def _on_chassis(name: str, ready: str, *command: object) -> Daemon:
    return Daemon(f"{SECOND_CHASSIS}-{name}", [*_INSIDE, *command], ready, _ENVIRONMENT)


def _add_chassis(lab: Lab, settings: Settings) -> None:
    def run(*command: object) -> None:
        programs.run(lab, *_INSIDE, *command, environment=lab.environment() | _ENVIRONMENT)

    def keep(daemon: Daemon) -> None:
        daemons.start(lab, daemon).wait()

    database, switch, controller = chassis(settings)
    _FOLDER.mkdir()
    lines = f"""
        netns add {SECOND_CHASSIS}
        link add underlay type veth peer underlay netns {SECOND_CHASSIS}
    """
    programs.run(lab, "ip", "-batch", "-", feed=lines)
    run("ip", "link", "set", "lo", "up")
    run("ovsdb-tool", "create", _FOLDER / "conf.db", ovn.SWITCH_SCHEMA)
    keep(database)
    run(*ovn.chassis_command(SECOND_CHASSIS, f"{_UNDERLAY}.2"))
    keep(switch)
    programs.run(lab, "sh", "-ec", _JOIN_UNDERLAY, f"{_UNDERLAY}.1")
    run("sh", "-ec", _JOIN_UNDERLAY, f"{_UNDERLAY}.2")
    keep(controller)
    run(*ovn.AVOID_CONNTRACK_CRASH)
    # The broker and the gateways listen on the loopback of the lab, whose first process is 1.
    ports = (layout.BROKER_PORT, layout.PEER_PORT, *map(redundancy.peer_port, redundancy.COPIES))
    for port in ports:
        inner = f"socat -b131072 - TCP4\\:127.0.0.1\\:{port}\\,nodelay"
        onward = f"EXEC:nsenter --net --target 1 {inner},nofork"
        listen = f"TCP4-LISTEN:{port},bind=127.0.0.1,reuseaddr,fork,nodelay"
        keep(_on_chassis(f"port-{port}", "listening", "socat", "-d", "-d", listen, onward))
