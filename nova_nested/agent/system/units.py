"""The agent's units, on a host that runs systemd."""

import os
import sys
from pathlib import Path

from nova_nested.agent.config import FILE_VARIABLE
from nova_nested.agent.system import commands
from nova_nested.agent.system.process import Process
from nova_nested.common import files

AGENT, SERVERS = "nova-nested-agent.service", "nova-nested-servers.service"
COMMAND = (sys.executable, "-m", "nova_nested.agent")
FOLDER = Path("/etc/systemd/system")
# systemd applies it to every scope whose name starts so.
_SCOPES = "nova-nested-.scope.d/order.conf"
_TEXTS = {
    AGENT: """\
[Unit]
Description=nova-nested agent
Wants=network-online.target
After=network-online.target

[Service]
ExecStart={command} run
{environment}Restart=always
RestartSec=2
# Servers outlive the agent.
KillMode=process

[Install]
WantedBy=multi-user.target
""",
    SERVERS: f"""\
[Unit]
Description=nova-nested servers, which stopping this shuts down
After=network.target dbus.service
RequiresMountsFor={{state_dir}}
# The agent stops first, or it would tell Nova that they are to stay off.
Before={AGENT}

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStop={{command}} shutdown
{{environment}}TimeoutStopSec=infinity

[Install]
RequiredBy={AGENT}
""",
    _SCOPES: f"""\
[Unit]
# So that a container is asked to shut down before systemd would kill it.
Before={SERVERS}
""",
}


def has_systemd() -> bool:
    return Path("/run/systemd/system").is_dir()


def runs(agent: Process) -> bool:
    """Whether it is the process of our unit, and not one that its owner starts in another way."""
    return commands.run("systemctl", "show", "--value", "-p", "MainPID", AGENT) == f"{agent.pid}\n"


def texts(state_dir: Path) -> dict[str, str]:
    named = os.environ.get(FILE_VARIABLE)
    values = {
        "command": " ".join(map(_quoted, COMMAND)),
        "environment": f"Environment={_quoted(f'{FILE_VARIABLE}={named}')}\n" if named else "",
        "state_dir": _quoted(str(state_dir)),
    }
    return {name: text.format(**values) for name, text in _TEXTS.items()}


def install(state_dir: Path) -> None:
    write(texts(state_dir))
    commands.run("systemctl", "enable", SERVERS, AGENT)


def disable(name: str) -> None:
    if has_systemd() and (FOLDER / name).exists():
        commands.run("systemctl", "disable", "--now", name)


def remove() -> None:
    """Remove the systemd units, once no server is left and the agent has stopped."""
    if has_systemd():
        disable(SERVERS)
        for name in _TEXTS:
            (FOLDER / name).unlink(missing_ok=True)
        commands.run("systemctl", "daemon-reload")


def write(by_name: dict[str, str]) -> None:
    for name, text in by_name.items():
        (FOLDER / name).parent.mkdir(exist_ok=True)
        files.write_atomically(FOLDER / name, text, 0o644)
    commands.run("systemctl", "daemon-reload")


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
