"""The running agent, as other commands see it."""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from nova_nested.agent import commands
from nova_nested.agent.config import FILE_VARIABLE, Config
from nova_nested.agent.errors import AgentError
from nova_nested.agent.process import Process
from nova_nested.common import files

_RUN = [sys.executable, "-m", "nova_nested.agent", "run"]
_UNIT_FILE = Path("/etc/systemd/system/nova-nested-agent.service")
_UNIT = """\
[Unit]
Description=nova-nested agent
Wants=network-online.target
After=network-online.target

[Service]
ExecStart={command}
{environment}Restart=always
RestartSec=2
# Servers outlive the agent.
KillMode=process

[Install]
WantedBy=multi-user.target
"""
_LOCK_SECONDS = 10
_PASSED_ON = (FILE_VARIABLE, "https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY")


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
    with (config.run_dir / "lock").open("w") as lock:
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() >= deadline:
                raise AgentError("The agent is already running. See 'nova-nested-agent status'.")
            if other := running_agent(config):
                other.send(signal.SIGTERM)
            time.sleep(0.05)
        yield


def announce(config: Config) -> None:
    publish_state(config, "starting")
    Process(os.getpid()).remember(config.run_dir / "agent")


def running_agent(config: Config) -> Process | None:
    return Process.recall(config.run_dir / "agent")


def publish_state(config: Config, state: str) -> None:
    files.write_atomically(config.run_dir / "state", state)


def published_state(config: Config) -> str:
    return (config.run_dir / "state").read_text()


def ensure_running(config: Config) -> str:
    """Return a sentence on how the agent runs."""
    if running_agent(config):
        return "The agent is running."
    if Path("/run/systemd/system").is_dir():
        # A proxy's address may hold a password.
        files.write_atomically(_UNIT_FILE, unit())
        commands.run("systemctl", "daemon-reload")
        commands.run("systemctl", "enable", "--now", _UNIT_FILE.name)
        return f"The agent runs as {_UNIT_FILE.name}."
    log = config.run_dir / "agent.log"
    with log.open("ab") as output:
        subprocess.Popen(
            _RUN,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            start_new_session=True,
        )
    return f"The agent logs to {log}. Have this machine run 'nova-nested-agent run' at boot."


def unit() -> str:
    def quoted(word: str) -> str:
        return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'

    settings = (f"{name}={os.environ[name]}" for name in _PASSED_ON if os.environ.get(name))
    return _UNIT.format(
        command=" ".join(map(quoted, _RUN)),
        environment="".join(f"Environment={quoted(each)}\n" for each in settings),
    )


def remove_unit() -> None:
    if _UNIT_FILE.exists() and Path("/run/systemd/system").is_dir():
        commands.run("systemctl", "disable", "--now", _UNIT_FILE.name)
        _UNIT_FILE.unlink()
