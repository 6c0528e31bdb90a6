"""The running agent, as other commands see it."""

import contextlib
import os
import signal
import stat
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from nova_nested.agent.config import Config
from nova_nested.agent.errors import AgentError
from nova_nested.agent.system import commands, installation, units
from nova_nested.common import files
from nova_nested.common.process import Process

_LOCK_SECONDS = 10
# How long the standby may go on with a start, once it is dismissed.
HANDOVER_SECONDS = 5


def make_folders(config: Config) -> None:
    if os.geteuid() != 0:
        raise AgentError("The agent runs containers and VMs, so it needs root. Use sudo.")
    config.state_dir.mkdir(0o700, parents=True, exist_ok=True)
    config.run_dir.mkdir(parents=True, exist_ok=True)
    # A container's root lies below, and its unprivileged owner has to get there.
    config.run_dir.chmod(0o711)


@contextlib.contextmanager
def exclusively(config: Config, displace: bool = False) -> Iterator[None]:
    """Be the one process that works on this host's servers."""
    deadline = time.monotonic() + (_LOCK_SECONDS if displace else 0)
    while not (lock := _try_lock(config)):
        if time.monotonic() >= deadline:
            raise AgentError("The agent is already running. See 'nova-nested-agent status'.")
        if other := running_agent(config):
            other.send(signal.SIGTERM)
        time.sleep(0.05)
    with lock:
        _dismiss_standby(config)
        yield


def standby_file(config: Config) -> Path:
    return config.run_dir / "standby"


def _dismiss_standby(config: Config) -> None:
    if standby := Process.recall(standby_file(config)):
        standby.send(signal.SIGTERM)
        if not standby.wait(HANDOVER_SECONDS + 1):
            standby.send(signal.SIGKILL)
            standby.wait(1)


def _try_lock(config: Config) -> IO[bytes] | None:
    file = config.run_dir / "lock"
    if file.exists() and file.stat().st_mode & stat.S_IROTH:
        if running_agent(config):
            return None
        # Any user may have it open, which no change of its mode would end.
        file.unlink(missing_ok=True)
    return files.try_lock(file)


def announce(config: Config) -> None:
    publish_state(config, "starting")
    Process(os.getpid()).remember(config.run_dir / "agent")


def running_agent(config: Config) -> Process | None:
    return Process.recall(config.run_dir / "agent")


def publish_state(config: Config, state: str) -> None:
    files.write_atomically(config.run_dir / "state", state)


def published_state(config: Config) -> str:
    return (config.run_dir / "state").read_text()


def ensure_running(config: Config, restart: bool) -> str:
    """Return a sentence on how the agent runs."""
    running = running_agent(config)
    if units.has_systemd() and (running is None or units.runs(running)):
        units.install(config.state_dir)
        commands.run("systemctl", "restart" if restart else "start", units.AGENT)
        return f"The agent runs as {units.AGENT}."
    if running:
        return "The agent is running."
    start_detached(config, [*installation.command(), "run"])
    log = _log(config)
    return f"The agent logs to {log}. Have this machine run 'nova-nested-agent run' at boot."


def start_detached(
    config: Config, command: Sequence[str], environment: Mapping[str, str] | None = None
) -> Process:
    """Start an agent where no systemd does."""
    with _log(config).open("ab") as output:
        _log(config).chmod(0o600)
        agent = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment,
            cwd="/",
            start_new_session=True,
        )
    return Process(agent.pid)


def _log(config: Config) -> Path:
    return config.run_dir / "agent.log"
