"""nova-nested-lab. Tests run some commands very often, so each imports just what it needs."""

import argparse
import os
import sys
from typing import Any

from nova_nested.lab import daemons, layout, machines, namespaces
from nova_nested.lab.layout import Lab, LabError
from nova_nested.lab.settings import Settings

_ROLES = {layout.FAKE_COMPUTE: "  (Nova's fake driver: stands for the cloud's own hosts)"}


def up(lab: Lab, arguments: argparse.Namespace) -> None:
    """start a cloud with nova-nested, and test hosts that are not yet delegated"""
    from nova_nested.lab import lifecycle

    if not 0 <= arguments.hosts <= layout.MOST_HOSTS:
        raise LabError(f"Ask for 0 to {layout.MOST_HOSTS} hosts.")
    systemd = arguments.hosts if arguments.systemd is None else arguments.systemd
    if not 0 <= systemd <= arguments.hosts:
        raise LabError(f"Ask for systemd on 0 to {arguments.hosts} hosts.")
    kinds = (arguments.nested, arguments.bare, arguments.redundant)
    for option in ("tunnels", "dashboard", "cells"):
        if arguments.bare and getattr(arguments, option):
            raise LabError(f"A bare lab has nothing of nova-nested. Leave --{option} out.")
    more = (arguments.hardened, arguments.volumes, arguments.tunnels, arguments.ovs)
    newer = {
        "dashboard": arguments.dashboard,
        "cells": arguments.cells,
        "machine": arguments.machine,
    }
    lifecycle.up(lab, Settings(arguments.hosts, *kinds, systemd, *more, **newer))


def down(lab: Lab, arguments: argparse.Namespace) -> None:
    """stop everything, and keep only the logs and the cache"""
    from nova_nested.lab import lifecycle

    lifecycle.down(lab)


def exec_(lab: Lab, arguments: argparse.Namespace) -> int:
    """run a command in the lab, with a project's credentials"""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("OS_") and not name.lower().endswith("_proxy")
    }
    environment = {
        **kept,
        "PATH": f"{layout.PROGRAMS}:{os.environ.get('PATH', os.defpath)}",
        "XDG_CACHE_HOME": str(lab.cache),
        "OS_CLIENT_CONFIG_FILE": str(lab.etc / "clouds.yaml"),
        "OS_CLOUD": arguments.project,
    }
    command = _command(arguments)
    return namespaces.in_lab(lab, lambda: namespaces.become(command, environment))


def on(lab: Lab, arguments: argparse.Namespace) -> int:
    """run a command on a test host, whose agent starts serving once it is joined"""
    _require(arguments.host, Settings.load(lab).machines)
    command = _command(arguments)
    return namespaces.in_lab(lab, lambda: machines.run_on(lab, arguments.host, command))


def plug(lab: Lab, arguments: argparse.Namespace) -> int:
    """give a test host a Neutron port, so that it can play that port's server"""
    from nova_nested.lab import cables

    os.environ["no_proxy"] = "*"
    host = _require(arguments.host, Settings.load(lab).test_hosts)
    return namespaces.in_lab(lab, lambda: cables.plug(lab, host, arguments.port, arguments.vlans))


def unplug(lab: Lab, arguments: argparse.Namespace) -> int:
    """take a port, by its ID, from a test host"""
    from nova_nested.lab import cables

    host = _require(arguments.host, Settings.load(lab).test_hosts)
    return namespaces.in_lab(lab, lambda: cables.unplug(lab, host, arguments.port))


def tunnels(lab: Lab, arguments: argparse.Namespace) -> int:
    """start the tunnel services"""
    from nova_nested.lab import tunnels

    return namespaces.in_lab(lab, lambda: (tunnels.retire if arguments.off else tunnels.start)(lab))


def dashboard(lab: Lab, arguments: argparse.Namespace) -> None:
    """start Horizon, and print its address and the logins"""
    from nova_nested.lab.horizon import service

    service.start(lab)


def nat(lab: Lab, arguments: argparse.Namespace) -> int:
    """put test hosts on one LAN behind NAT, and take them off the provider networks"""
    from nova_nested.lab import nat

    settings = Settings.load(lab)
    plain = [h for h in layout.host_names(settings.hosts) if h not in settings.systemd_hosts]
    hosts = [_require(each, plain) for each in dict.fromkeys(arguments.hosts)]
    if arguments.off:
        return namespaces.in_lab(lab, lambda: nat.move_back(lab, hosts))
    if arguments.cut:
        return namespaces.in_lab(lab, lambda: nat.cut(lab, hosts[0], arguments.cut))
    if arguments.restore:
        return namespaces.in_lab(lab, lambda: nat.restore(lab, hosts[0]))
    if arguments.bytes:
        return namespaces.in_lab(lab, lambda: print(nat.bytes_on_line(lab, hosts[0])))
    if not (0 <= arguments.delay <= 10_000 and 0 <= arguments.loss <= 100):
        raise LabError("Give a delay of 0 to 10000 ms, and a loss of 0 to 100 percent.")
    return namespaces.in_lab(
        lab, lambda: nat.move_behind(lab, hosts, arguments.delay, arguments.loss)
    )


def status(lab: Lab, arguments: argparse.Namespace) -> int:
    """list the services and test hosts; exit 1 unless all run"""

    def report() -> int:
        running = {name: daemons.find(lab, name) for name in _names(lab)}
        for name, process in running.items():
            print(f"{name:23} {'running' if process else 'stopped'}{_ROLES.get(name, '')}")
        return 0 if all(running.values()) else 1

    return namespaces.in_lab(lab, report)


def logs(lab: Lab, arguments: argparse.Namespace) -> None:
    """show the end of the logs"""
    known = sorted(file.stem for file in lab.logs.glob("*.log"))
    if not known:
        raise LabError("There are no logs yet. Run 'nova-nested-lab up'.")
    for name in arguments.names or known:
        _require(name, known)
        lines = lab.log(name).read_text(errors="replace").splitlines()
        print(f"==> {lab.log(name)} <==", *lines[max(len(lines) - arguments.lines, 0) :], sep="\n")


def stop(lab: Lab, arguments: argparse.Namespace) -> int:
    """stop a service, or cut a test host's power"""
    name = _require(arguments.name, _names(lab))
    if name in Settings.load(lab).machines:
        return namespaces.in_lab(lab, lambda: machines.stop(lab, name))
    return namespaces.in_lab(lab, lambda: daemons.stop(lab, name, arguments.kill))


def start(lab: Lab, arguments: argparse.Namespace) -> int:
    """start a stopped service or test host"""
    from nova_nested.lab import services

    name = _require(arguments.name, _names(lab))

    def start_unless_running() -> None:
        if daemons.find(lab, name):
            return
        if name in Settings.load(lab).machines:
            machines.start(lab, name)
        else:
            daemons.start(lab, services.by_name(lab, Settings.load(lab))[name]).wait()

    return namespaces.in_lab(lab, start_unless_running)


def restart(lab: Lab, arguments: argparse.Namespace) -> int:
    """stop a service or a test host, and start it again"""
    return stop(lab, arguments) or start(lab, arguments)


def demo(lab: Lab, arguments: argparse.Namespace) -> None:
    """show the product at work, in a lab that is started and stopped unless one is up"""
    from nova_nested.lab import lifecycle
    from nova_nested.lab.demo import containers, filled, layers, stage

    is_ours = not namespaces.holder(lab)
    if is_ours:
        lifecycle.up(lab, Settings(2, arguments.nested, hardened=arguments.hardened))
    try:
        settings = Settings.load(lab)
        if settings.hosts < 2 or (arguments.nested and not settings.nested):
            raise LabError("The running lab is too small for this. Run 'nova-nested-lab down'.")
        if "host-2" in settings.systemd_hosts:
            raise LabError("The demo needs two hosts that have the agent. Leave --systemd out.")
        play = filled if arguments.dashboard else layers if arguments.nested else containers
        play.play(stage.Stage(lab))
        if arguments.dashboard:
            dashboard(lab, arguments)
            print("When you have seen enough, run 'nova-nested-lab down'.")
    finally:
        if is_ours and not (arguments.keep or arguments.dashboard):
            lifecycle.down(lab)


def _names(lab: Lab) -> list[str]:
    from nova_nested.lab import services

    settings = Settings.load(lab)
    return [*services.by_name(lab, settings), *settings.machines]


def _require(name: str, known: list[str]) -> str:
    if name not in known:
        raise LabError(f"The lab has no {name}. Choose from: {', '.join(known)}.")
    return name


def _command(arguments: argparse.Namespace) -> list[str]:
    words: list[str] = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    if not words:
        raise LabError("Give a command after --.")
    return words


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nova-nested-lab",
        description="A real small cloud on this machine, in namespaces of its own. Its files are "
        f"in ${layout.FOLDER_VARIABLE}, by default {layout.DEFAULT_FOLDER}.",
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    of: dict[Any, argparse.ArgumentParser] = {}
    wiring = (plug, unplug, nat, tunnels, dashboard)
    for command in (up, demo, exec_, on, *wiring, status, logs, stop, start, restart, down):
        of[command] = subparsers.add_parser(command.__name__.rstrip("_"), help=command.__doc__)
        of[command].set_defaults(command=command)
    of[up].add_argument("--hosts", type=int, default=2, help="how many test hosts (default: 2)")
    of[up].add_argument("--nested", action="store_true", help="add Ironic and a VM image")
    of[up].add_argument(
        "--systemd",
        type=int,
        nargs="?",
        default=0,
        metavar="COUNT",
        help="make the test hosts, or the last few, Debian with systemd and no agent yet",
    )
    for command in (up, demo):
        of[command].add_argument(
            "--hardened", action="store_true", help="with TLS, quorum queues and memcached"
        )
    of[up].add_argument("--volumes", action="store_true", help="with Cinder, on Ceph")
    of[up].add_argument("--tunnels", action="store_true", help="with tunnel services")
    of[up].add_argument("--ovs", action="store_true", help="with ML2/OVS in place of OVN")
    of[up].add_argument("--dashboard", action="store_true", help="with Horizon")
    of[up].add_argument("--cells", action="store_true", help="with a cell for delegated hosts")
    of[up].add_argument(
        "--machine", action="store_true", help="with a whole Debian 13 machine as one more host"
    )
    ours = of[up].add_mutually_exclusive_group()
    ours.add_argument("--bare", action="store_true", help="a stock cloud, without nova-nested")
    ours.add_argument("--redundant", action="store_true", help="two copies of it, on MariaDB")
    of[demo].add_argument(
        "--nested", action="store_true", help="metal, a VM on it, a container in that"
    )
    of[demo].add_argument("--keep", action="store_true", help="leave the lab up")
    of[demo].add_argument(
        "--dashboard", action="store_true", help="fill a zone, and leave it to look at in Horizon"
    )
    of[exec_].add_argument("--as", dest="project", choices=layout.PROJECTS, default="owner")
    of[nat].add_argument("--delay", type=float, default=0, metavar="MS", help="of a round trip")
    of[nat].add_argument("--loss", type=float, default=0, metavar="PERCENT", help="each way")
    of[nat].add_argument("hosts", nargs="+", metavar="HOST")
    later = of[nat].add_mutually_exclusive_group()
    later.add_argument(
        "--cut", choices=("line", "lan"), help="cut the site's line, or its hosts from each other"
    )
    later.add_argument("--restore", action="store_true", help="undo --cut")
    later.add_argument("--bytes", action="store_true", help="print what the line has carried")
    for options in (later, of[tunnels]):
        options.add_argument("--off", action="store_true", help="undo it")
    for command in (on, plug, unplug):
        of[command].add_argument("host", metavar="HOST")
    for command in (plug, unplug):
        of[command].add_argument("port", metavar="PORT")
    of[plug].add_argument("--vlans", action="store_true", help="so that it can be a trunk")
    for command in (exec_, on):
        of[command].add_argument("words", nargs=argparse.REMAINDER, metavar="-- COMMAND")
    of[logs].add_argument("names", nargs="*", metavar="NAME")
    of[logs].add_argument("-n", "--lines", type=int, default=20)
    for command in (stop, start, restart):
        of[command].add_argument("name", metavar="NAME")
    for command in (stop, restart):
        of[command].add_argument("--kill", action="store_true", help="as a crash would")
    return parser


def main() -> None:
    arguments = _parser().parse_args()
    if os.geteuid() != 0:
        sys.exit("The lab makes namespaces and cgroups, so it needs root. Use sudo.")
    try:
        sys.exit(arguments.command(Lab.from_environment(), arguments))
    except LabError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
