"""nova-nested-agent"""

import argparse
import asyncio
import faulthandler
import logging
import os
import signal
import sys
import threading

import nova_nested
from nova_nested.agent import config as configuration
from nova_nested.agent import migrate
from nova_nested.agent.cli import check as checks
from nova_nested.agent.cli import devices as device_listing
from nova_nested.agent.cli import local
from nova_nested.agent.config import Config
from nova_nested.agent.daemon import service
from nova_nested.agent.daemon.connection import Connection
from nova_nested.agent.daemon.host import Host
from nova_nested.agent.daemon.shutdown import shut_down
from nova_nested.agent.daemon.standby import Standby
from nova_nested.agent.errors import AgentError
from nova_nested.agent.link import identity
from nova_nested.agent.network import network_watch
from nova_nested.agent.state import upgrades
from nova_nested.agent.system import background, units
from nova_nested.common import files, heap, terminal, threads
from nova_nested.common.exceptions import ExecFailed
from nova_nested.protocol import messages, token

# For its process, its console, and the streams of a few volumes and ports.
_FILES_PER_SERVER = 16
_PROBE_SECONDS = 15

_ALLOW = "--allow-upgrades"


def join(config: Config, arguments: argparse.Namespace) -> None:
    """join a zone with a token, and start the agent"""
    # The running agent never pays for cryptography.
    from nova_nested.agent.cli import join as joining

    # A pasted token may look like options, so argparse leaves all the words to us.
    words = [each for each in arguments.token if each != _ALLOW]
    is_allowed = arguments.allow_upgrades or words != arguments.token
    pasted = sys.stdin.read(token.MAX_LENGTH + 1) if words == ["-"] else " ".join(words)
    try:
        invitation = token.JoinToken.parse(pasted)
    except token.MalformedToken as error:
        raise AgentError(str(error)) from None
    service.make_folders(config)
    problems = checks.runtime_problems(config)
    if all(problems.values()):
        raise AgentError(
            "This machine can run no server, so the token was not used.\n"
            + checks.listing(problems)
        )
    outcome = joining.join(config, invitation)
    if is_allowed or outcome is joining.Outcome.JOINED:
        upgrades.allow(config, is_allowed)
    running = service.ensure_running(config, restart=outcome is not joining.Outcome.ALREADY_JOINED)
    print(f"{outcome.value} as host {invitation.host_id}. {running}")
    for line in checks.policy_problems(config):
        print(line)


def run(config: Config, arguments: argparse.Namespace) -> None:
    """serve the cloud's requests until stopped; servers keep running after that"""
    # Whatever is cut short is finished or undone at the next start.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    faulthandler.register(signal.SIGUSR2)
    os.umask(0o022)
    heap.keep_small()
    files.raise_open_limit(_FILES_PER_SERVER * messages.MAX_SERVERS)
    service.make_folders(config)
    with service.exclusively(config):
        service.announce(config)
        (standby := Standby(config)).post()
        threads.start(background.repeat, "post the standby", standby.post)
        migrate.upgrade_units(config)
        host = Host(config)
        host.check_addresses()
        with background.logged("list the ports in use"):
            host.published.probe()
        host.direct_paths.follow_ports(is_thorough=True)
        with background.logged("check the devices"):
            host.check_devices()
        host.supervisor.start()
        host.servers.start_after_boot()
        host.updates.resume()
        threads.start(host.servers.keep_starting)
        threads.start(host.names.keep_forever)
        threads.start(
            background.repeat, "list the ports in use", host.published.probe, _PROBE_SECONDS
        )
        threads.start(background.repeat, "check the disk", host.check_disk)
        threads.start(background.repeat, "refresh the guests", host.refresh_guests)
        threads.start(background.repeat, "watch the peering", host.direct_paths.watch_process)
        threads.start(background.repeat, "follow the upgrade", host.upgrades.announce_news)
        threads.start(background.repeat, "probe the machine", host.check_features, _PROBE_SECONDS)
        threads.start(background.repeat, "check the devices", host.check_devices, _PROBE_SECONDS)
        repair, on_news = host.follow_network, lambda: host.registry.on_change()
        threads.start(network_watch.watch_forever, config, repair, on_news)
        asyncio.run(Connection(config, host).keep())


def upgrade(config: Config, arguments: argparse.Namespace) -> None:
    """install the cloud's version of the agent, and go back unless it connects; servers run on"""
    # The running agent never pays for tarfile.
    from nova_nested.agent.package import upgrade as upgrading

    if arguments.allow_cloud:
        service.make_folders(config)
        upgrades.allow(config, arguments.allow_cloud == "yes")
        print(f"The cloud may {'not ' * (arguments.allow_cloud == 'no')}upgrade this agent.")
    elif arguments.ordered:
        upgrading.by_cloud(config)
    else:
        upgrading.by_owner(config)


def activate(config: Config, arguments: argparse.Namespace) -> None:
    """make this version the machine's agent, and go back unless it connects; servers run on"""
    from nova_nested.agent.package import upgrade as upgrading

    upgrading.activate(config)


def shutdown(config: Config, arguments: argparse.Namespace) -> None:
    """stop the agent and shut the servers down, until the agent next starts"""
    service.make_folders(config)
    with service.exclusively(config, displace=True):
        asyncio.run(shut_down(config))


def check(config: Config, arguments: argparse.Namespace) -> None:
    """say which runtimes and features work here, and what the others lack"""
    problems = checks.runtime_problems(config)
    print(checks.listing(problems | checks.feature_problems(config)))
    for line in (*checks.lesser_problems(config), *checks.policy_problems(config)):
        print(line)
    if all(problems.values()):
        sys.exit(1)


def status(config: Config, arguments: argparse.Namespace) -> None:
    """show this host's identity and link; exit 1 unless it is connected"""
    from nova_nested.agent.cli import join as joining

    who, agent = identity.load(config), service.running_agent(config)
    state = service.published_state(config) if agent else "not running"
    print(f"host: {who.host_id if who else 'not joined'}")
    print(f"gateway: {who.gateway_url if who else 'none'}")
    print(f"agent: {state}")
    print(f"pid: {agent.pid if agent else 'none'}")
    print(f"servers: {len(_servers(config))}")
    print(f"key: {joining.key_fingerprint(who.key) if who else 'none'}")
    print(f"upgrades by the cloud: {'allowed' if upgrades.are_allowed(config) else 'not allowed'}")
    if state != "connected":
        sys.exit(1)


def servers(config: Config, arguments: argparse.Namespace) -> None:
    """list the servers on this host"""
    service.make_folders(config)
    print(local.listing(config))


def devices(config: Config, arguments: argparse.Namespace) -> None:
    """list the devices that this host offers, and how to offer its others"""
    service.make_folders(config)
    print(device_listing.listing(config))


def exec_(config: Config, arguments: argparse.Namespace) -> None:
    """run a command in a container on this host, and exit with its status"""
    service.make_folders(config)
    with local.exec_stream(config, arguments.server) as stream:
        sys.exit(terminal.run(stream, arguments))


def leave(config: Config, arguments: argparse.Namespace) -> None:
    """forget this host's identity and images, without asking the cloud"""
    service.make_folders(config)
    if (count := len(_servers(config))) and not arguments.force:
        raise AgentError(
            f"This host still has {count} server(s). Delete them, or pass --force to destroy them."
        )
    units.disable(units.AGENT)
    with service.exclusively(config, displace=True):
        Host(config).wipe()
    units.remove()
    print("This machine has left. If its host is still listed, reclaim it.")


def discard(config: Config, arguments: argparse.Namespace) -> None:
    """destroy one server and its disk, without asking the cloud"""
    service.make_folders(config)
    if arguments.server not in _servers(config):
        raise AgentError(
            "This host has no such server. Give the ID that the host's condition names."
        )
    with service.exclusively(config, displace=True):
        Host(config).discard(arguments.server)
        # It takes over at once, and must not keep the owner's terminal open.
        Standby(config, is_logged=False).post()
    print(
        "Destroyed it. Unless systemd runs the agent, start it again with 'nova-nested-agent run'."
    )


def _servers(config: Config) -> set[str]:
    """This host's servers, with those that have moved away and whose disks are still kept."""
    return {
        each.name for kind in ("servers", "aside") for each in config.state_dir.glob(f"{kind}/*")
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="nova-nested-agent", description="Run a cloud's containers and VMs on this machine."
    )
    parser.add_argument("--version", action="version", version=nova_nested.__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    of = {}
    everyday = (join, run, check, status, servers, devices, exec_)
    for command in (*everyday, upgrade, activate, shutdown, discard, leave):
        of[command] = subparsers.add_parser(command.__name__.rstrip("_"), help=command.__doc__)
        of[command].set_defaults(command=command)
    of[join].add_argument(
        _ALLOW,
        action="store_true",
        help="let the cloud upgrade the agent, which gives it root here",
    )
    of[upgrade].add_argument(
        "--allow-cloud",
        choices=("yes", "no"),
        help="only say whether the cloud may upgrade the agent, which gives it root here",
    )
    of[upgrade].add_argument("--ordered", action="store_true", help=argparse.SUPPRESS)
    of[join].add_argument(
        "token", nargs=argparse.REMAINDER, metavar="TOKEN", help="the join token, or - for stdin"
    )
    parser.set_defaults(debug=False)
    of[run].add_argument("--debug", action="store_true", help="log each request")
    terminal.add_arguments(of[exec_])
    of[discard].add_argument("server", metavar="SERVER_ID")
    of[leave].add_argument("--force", action="store_true", help="destroy remaining servers")
    arguments = parser.parse_args()

    threading.current_thread().name = "-"
    line = "%(asctime)s %(levelname)s [%(threadName)s] %(message)s"
    logging.basicConfig(level=logging.INFO, format=line)
    logging.getLogger("nova_nested").setLevel(logging.DEBUG if arguments.debug else logging.INFO)
    logging.getLogger("qemu").setLevel(logging.CRITICAL)
    try:
        arguments.command(configuration.load(), arguments)
    except (AgentError, ExecFailed, OSError) as error:
        sys.exit(str(error))
