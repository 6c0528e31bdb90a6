"""The command nova-nested-agent. The docstring of each subcommand is its --help."""

import argparse
import asyncio
import faulthandler
import inspect
import logging
import os
import signal
import sys
import textwrap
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

_DESCRIPTION = """\
Run an OpenStack cloud's containers and VMs on this machine.

The agent connects out to the cloud's gateway, and makes this machine a host of
a zone. Run its commands as root. 'nova-nested-agent COMMAND --help' explains
each command."""
_EPILOG = f"""\
The settings are in {configuration.DEFAULT_FILE}, which is optional. The
variable {configuration.FILE_VARIABLE} names another file. Under systemd,
'journalctl -u {units.AGENT}' shows the agent's log."""
_EXAMPLES = {
    "": ("check", "join nn1_...", "status"),
    "join": ("join nn1_...", f"join {_ALLOW} - < token.txt"),
    "run": ("run --debug",),
    "exec": ("exec web -- cat /etc/hosts", "exec -it --user root web -- sh"),
    "upgrade": ("upgrade", "upgrade --allow-cloud yes"),
    "discard": ("discard 6f1c2a9e-4b7d-4c1e-9a53-0d8e7b2f4c61",),
    "leave": ("leave", "leave --force"),
}


def join(config: Config, arguments: argparse.Namespace) -> None:
    """Join a zone with a token, and start the agent.

    'openstack nested host delegate' and 'openstack nested host token issue' show
    the token. The machine trades the token for a certificate. Where systemd
    runs, the agent is installed as a service that starts at boot.

    Behind a proxy, export https_proxy first. The agent keeps that value. To
    change it, join again with the same token.
    """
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
    """Run the agent in the foreground.

    The agent connects to the cloud and carries out its requests. After a boot it
    starts the servers that ran before. Servers keep running when the agent stops.

    Under systemd, 'join' sets up a service that runs this command. Without
    systemd, have the machine run this command at boot.
    """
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
        threads.start(background.repeat, "start the standby process", standby.post)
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
        threads.start(
            background.repeat,
            "watch the process of the direct paths",
            host.direct_paths.watch_process,
        )
        threads.start(background.repeat, "follow the upgrade", host.upgrades.announce_news)
        threads.start(background.repeat, "probe the machine", host.check_features, _PROBE_SECONDS)
        threads.start(background.repeat, "check the devices", host.check_devices, _PROBE_SECONDS)
        repair, on_news = host.follow_network, lambda: host.registry.on_change()
        threads.start(network_watch.watch_forever, config, repair, on_news)
        asyncio.run(Connection(config, host).keep())


def upgrade(config: Config, arguments: argparse.Namespace) -> None:
    """Install the cloud's version of the agent.

    The command downloads the package from the gateway, checks its SHA-256, and
    starts the new agent. If the new agent does not connect within a minute, the
    earlier agent runs again. Servers keep running. Open consoles and exec
    sessions end.
    """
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
    """Switch to the installed version that runs this command.

    To return to an earlier version, run that version's own program:

      /opt/nova-nested/VERSION/bin/nova-nested-agent activate

    If that version does not connect within a minute, the agent from before runs
    again. Servers keep running.
    """
    from nova_nested.agent.package import upgrade as upgrading

    upgrading.activate(config)


def shutdown(config: Config, arguments: argparse.Namespace) -> None:
    """Stop the agent, and shut all servers down.

    The servers have shutdown_timeout seconds to shut down, which agent.conf sets.
    They start again when the agent next starts. Without systemd, run this command
    before a reboot.
    """
    service.make_folders(config)
    with service.exclusively(config, displace=True):
        asyncio.run(shut_down(config))


def check(config: Config, arguments: argparse.Namespace) -> None:
    """Show what this machine can run, and what it lacks.

    A firewall or an SELinux label that is in the way is named first. Then each
    runtime and each feature has a line, which says 'ready' or what to install
    or change. The exit status is 1 if neither containers nor VMs can run.
    """
    problems = checks.runtime_problems(config)
    listing = checks.listing(problems | checks.feature_problems(config))
    for line in (*checks.policy_problems(config), listing, *checks.lesser_problems(config)):
        print(line)
    if all(problems.values()):
        sys.exit(1)


def status(config: Config, arguments: argparse.Namespace) -> None:
    """Show whether the agent is connected to the cloud.

    The line 'agent' says 'connected', or else what keeps the agent from
    connecting. The other lines include the host's ID, the gateway and the
    fingerprint of the host's key. The exit status is 1 unless the agent is
    connected.
    """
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
    """List the servers on this host.

    The list comes from the host's own records, so the command works while the
    cloud is unreachable. The state 'damaged' means that a server's record is
    lost, and that its disk is kept.
    """
    service.make_folders(config)
    print(local.listing(config))


def devices(config: Config, arguments: argparse.Namespace) -> None:
    """List the GPUs and other devices that this host offers.

    For each device that the host does not offer yet, the command prints a section
    for agent.conf, or the reason why the device cannot be offered.
    """
    service.make_folders(config)
    print(device_listing.listing(config))


def exec_(config: Config, arguments: argparse.Namespace) -> None:
    """Run a command in a container on this host.

    This works while the cloud is unreachable. Name the container by the ID or the
    hostname that 'nova-nested-agent servers' lists. The exit status is that of
    the command.
    """
    service.make_folders(config)
    with local.exec_stream(config, arguments.server) as stream:
        sys.exit(terminal.run(stream, arguments))


def leave(config: Config, arguments: argparse.Namespace) -> None:
    """Stop being a host, without asking the cloud.

    The command stops the agent, and removes the host's key, its cached images and
    its systemd units. It refuses while the host has servers, unless you pass
    --force. The cloud still lists the host until you run
    'openstack nested host reclaim'.
    """
    service.make_folders(config)
    if (count := len(_servers(config))) and not arguments.force:
        raise AgentError(
            f"This host still has {count} server(s). Delete them, or pass --force to destroy them."
        )
    units.disable(units.AGENT)
    with service.exclusively(config, displace=True):
        Host(config).wipe()
    units.remove()
    print(
        "This machine has left its zone. If the cloud still lists the host, run "
        "'openstack nested host reclaim HOST'."
    )


def discard(config: Config, arguments: argparse.Namespace) -> None:
    """Destroy one server and its disk, without asking the cloud.

    Use this command for a disk that is left on the host and that Nova does not
    place there. The data cannot be recovered. The command stops the agent, which
    systemd starts again. The other servers keep running.
    """
    service.make_folders(config)
    if arguments.server not in _servers(config):
        raise AgentError(
            "This host has no such server. Give an ID from 'nova-nested-agent servers', or from "
            "the conditions in 'openstack nested host show'."
        )
    with service.exclusively(config, displace=True):
        Host(config).discard(arguments.server)
        # It takes over at once, and must not keep the owner's terminal open.
        Standby(config, is_logged=False).post()
    print(
        "Destroyed the server and its disk. Unless systemd runs the agent, start the agent again "
        "with 'nova-nested-agent run'."
    )


def _servers(config: Config) -> set[str]:
    """This host's servers, with those that have moved away and whose disks are still kept."""
    return {
        each.name for kind in ("servers", "aside") for each in config.state_dir.glob(f"{kind}/*")
    }


def _examples(name: str) -> str:
    lines = "\n".join(f"nova-nested-agent {each}" for each in _EXAMPLES.get(name, ()))
    return lines and f"examples:\n{textwrap.indent(lines, '  ')}"


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nova-nested-agent",
        description=_DESCRIPTION,
        epilog=f"{_examples('')}\n\n{_EPILOG}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=nova_nested.__version__)
    subparsers = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    of = {}
    everyday = (join, run, check, status, servers, devices, exec_)
    for command in (*everyday, upgrade, activate, shutdown, discard, leave):
        name, text = command.__name__.rstrip("_"), inspect.getdoc(command) or ""
        of[command] = subparsers.add_parser(
            name,
            help=text.partition("\n")[0],
            description=text,
            epilog=_examples(name),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        of[command].set_defaults(command=command)
    # For a REMAINDER, argparse shows only dots.
    of[join].usage = f"%(prog)s [-h] [{_ALLOW}] TOKEN"
    of[join].add_argument(
        _ALLOW,
        action="store_true",
        help="Let the cloud upgrade the agent, which gives the cloud root on this machine "
        "(default: not allowed)",
    )
    of[upgrade].add_argument(
        "--allow-cloud",
        choices=("yes", "no"),
        help="Do not upgrade. Set whether the cloud may upgrade the agent, which gives the cloud "
        "root on this machine",
    )
    of[upgrade].add_argument("--ordered", action="store_true", help=argparse.SUPPRESS)
    of[join].add_argument(
        "token",
        nargs=argparse.REMAINDER,
        metavar="TOKEN",
        help="The join token, or - to read it from the standard input",
    )
    parser.set_defaults(debug=False)
    of[run].add_argument(
        "--debug", action="store_true", help="Also log each request from the cloud"
    )
    terminal.add_arguments(of[exec_])
    of[discard].add_argument("server", metavar="SERVER_ID", help="The ID of the server to destroy")
    of[leave].add_argument(
        "--force", action="store_true", help="Destroy the remaining servers and their disks"
    )
    return parser


def main() -> None:
    arguments = make_parser().parse_args()
    threading.current_thread().name = "-"
    line = "%(asctime)s %(levelname)s [%(threadName)s] %(message)s"
    logging.basicConfig(level=logging.INFO, format=line)
    logging.getLogger("nova_nested").setLevel(logging.DEBUG if arguments.debug else logging.INFO)
    logging.getLogger("qemu").setLevel(logging.CRITICAL)
    try:
        arguments.command(configuration.load(), arguments)
    except (AgentError, ExecFailed, OSError) as error:
        sys.exit(str(error))
