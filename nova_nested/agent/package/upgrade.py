"""The steps of an upgrade. They run beside the agent, in the version that is known to work."""

import contextlib
import functools
import os
import signal
import sys
from collections.abc import Iterator

import nova_nested
from nova_nested.agent.config import Config
from nova_nested.agent.daemon import service
from nova_nested.agent.errors import AgentError
from nova_nested.agent.link import identity
from nova_nested.agent.package import download, switch, trees
from nova_nested.agent.state import upgrades
from nova_nested.agent.system import installation
from nova_nested.protocol.packages import Package


def activate(config: Config) -> None:
    """Make the tree that this runs from the current one."""
    if (tree := installation.own_tree()) is None:
        raise AgentError(
            f"This agent is not a package in {installation.HOME}. Run 'nova-nested-agent upgrade'."
        )
    with _alone(config):
        switch.switch(config, tree, lambda why: None)


def by_owner(config: Config) -> None:
    """Upgrade to the package that the cloud offers."""
    with _alone(config):
        package = download.newest(_joined(config))
        tree, agent = trees.of_version(package.version), service.running_agent(config)
        if trees.current() == tree.resolve() and (
            agent is None or trees.of_process(agent.pid) == tree.resolve()
        ):
            print(f"The agent is {package.version} already, which is the cloud's version.")
            return
        _install(config, package, None)
    print(f"Upgraded the agent from {nova_nested.__version__} to {package.version}.")


def by_cloud(config: Config) -> None:
    """Carry out the order that the agent has stored, and store how that ended."""
    order = upgrades.load(config)
    if order is None or order.is_over:
        raise AgentError("The cloud has ordered no upgrade. Run 'nova-nested-agent upgrade'.")
    try:
        with _alone(config):
            _install(config, order.package, order)
    except (AgentError, OSError) as error:
        upgrades.end(config, order, str(error))
        raise
    upgrades.end(config, order, None)


def _install(config: Config, package: Package, order: upgrades.Order | None) -> None:
    tree = trees.of_version(package.version)
    is_new = not tree.exists()
    if is_new:
        with trees.draft() as folder, (folder / "archive").open("w+b") as archive:
            print(f"Downloading {package.file}", flush=True)
            download.fetch(_joined(config), package, archive)
            trees.unpack(archive, folder, tree)
    print(f"Switching to {package.version}. Servers run on.", flush=True)
    note = functools.partial(upgrades.end, config, order) if order else lambda why: None
    try:
        switch.switch(config, tree, note)
    except AgentError:
        # The operator may build the same version again.
        if is_new:
            trees.remove_unused(*(each for each in installation.HOME.iterdir() if each != tree))
        raise


def _joined(config: Config) -> identity.Identity:
    who = identity.load(config)
    if who is None or who.credentials is None:
        raise AgentError("This machine has not joined, so it has no cloud to get an agent from.")
    return who


@contextlib.contextmanager
def _alone(config: Config) -> Iterator[None]:
    service.make_folders(config)
    os.umask(0o022)
    # A lost ssh session must not leave the trial undecided, and a signal has to roll it back.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("The upgrade was stopped."))
    with upgrades.lock(config) as is_held:
        if not is_held:
            raise AgentError("Another upgrade of the agent is under way. Wait until it has ended.")
        yield
