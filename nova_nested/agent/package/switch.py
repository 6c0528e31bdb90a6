"""Switching the running agent to another version, and back if that one does not connect."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from nova_nested.agent.config import Config
from nova_nested.agent.daemon import service
from nova_nested.agent.errors import AgentError
from nova_nested.agent.package import trees
from nova_nested.agent.system import commands, installation, units
from nova_nested.common import threads
from nova_nested.common.process import Process

_CONNECT_SECONDS = 60
# A link that ends at the agent's first answer is no success.
_STEADY_SECONDS = 3
_STOP_SECONDS = 10
# For a supervisor other than systemd, which starts the agent again by itself.
_SUPERVISOR_SECONDS = 3


class RolledBack(AgentError):
    """The new agent did not work, and the one from before runs again."""


def switch(config: Config, tree: Path, before_rollback: Callable[[str], None]) -> None:
    """Make a tree the current one. If an agent runs, the tree first has to prove itself.

    `before_rollback` gets the reason, so that the earlier agent knows it when it starts.
    """
    previous, running = trees.current(), service.running_agent(config)
    # One that does not even start must not replace anything.
    commands.run(tree / installation.COMMAND, "--version")
    if running and not _runs(running, tree):
        # While the cloud is away, no version could connect.
        must_connect = service.published_state(config) == "connected"
        is_unit = units.has_systemd() and units.runs(running)
        with _as_unit(tree) if is_unit else _as_process(config, running, tree):
            if problem := _problem(config, tree, must_connect):
                why = (
                    f"The agent {tree.name} did not {'connect' if must_connect else 'start'} "
                    f"within {_CONNECT_SECONDS} s, so the earlier one runs again. The new agent "
                    f"was {problem}. See the agent's log on the machine."
                )
                before_rollback(why)
                raise RolledBack(why)
            _commit(tree)
    else:
        _commit(tree)
    if previous != trees.current():
        trees.remove_unused(previous)


def _commit(tree: Path) -> None:
    trees.make_current(tree)
    units.use_command(installation.CURRENT / installation.COMMAND)


def _runs(agent: Process | None, tree: Path) -> bool:
    return agent is not None and trees.of_process(agent.pid) == tree.resolve()


def _problem(config: Config, tree: Path, must_connect: bool) -> str | None:
    """Watch the new agent. Return its last state, unless it has come to work in time."""
    deadline, working, since = time.monotonic() + _CONNECT_SECONDS, None, 0.0
    while True:
        agent, now = service.running_agent(config), time.monotonic()
        state = service.published_state(config) if _runs(agent, tree) else "not running"
        is_well = state == "connected" if must_connect else state not in ("not running", "starting")
        if not (agent and is_well):
            working = None
        elif working != agent.pid:
            working, since = agent.pid, now
        elif now - since >= _STEADY_SECONDS:
            return None
        if now > deadline and (working is None or since > deadline):
            return state
        time.sleep(0.1)


@contextlib.contextmanager
def _as_unit(tree: Path) -> Iterator[None]:
    """Try the tree under systemd. Nothing on the disk names it yet, so a reboot rolls back too."""
    try:
        with units.overridden(tree / installation.COMMAND):
            units.restart()
            yield
    except BaseException:
        units.restart()
        raise


@contextlib.contextmanager
def _as_process(config: Config, running: Process, tree: Path) -> Iterator[None]:
    """Try the tree without systemd, with the arguments and the environment that the agent has."""
    command, variables = (_words(running, each) for each in ("cmdline", "environ"))
    environment = dict(each.partition("=")[::2] for each in variables)
    previous = trees.current()

    def replace(by: list[str]) -> None:
        if agent := service.running_agent(config):
            agent.send(signal.SIGTERM)
            if not agent.wait(_STOP_SECONDS):
                agent.send(signal.SIGKILL)
        if not threads.poll(lambda: service.running_agent(config), _SUPERVISOR_SECONDS):
            started.append(service.start_detached(config, by, environment))

    started: list[Process] = []
    try:
        if previous:
            # Its owner's supervisor goes by the link.
            trees.make_current(tree)
        replace([str(tree / installation.COMMAND), *command[command.index("run") :]])
        yield
    except BaseException:
        if previous:
            trees.make_current(previous)
        # It may hang before it has said that it is the agent.
        for each in started:
            each.send(signal.SIGKILL)
            each.wait(_STOP_SECONDS)
        replace(command)
        raise


def _words(process: Process, file: str) -> list[str]:
    return os.fsdecode(Path(f"/proc/{process.pid}/{file}").read_bytes()).split("\0")[:-1]
