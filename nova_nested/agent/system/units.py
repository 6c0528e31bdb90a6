"""The agent's units, on a host that runs systemd."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from nova_nested.agent.config import FILE_VARIABLE
from nova_nested.agent.system import commands, installation
from nova_nested.common import files
from nova_nested.common.process import Process

AGENT, SERVERS = "nova-nested-agent.service", "nova-nested-servers.service"
FOLDER = Path("/etc/systemd/system")
# systemd applies it to every scope whose name starts so.
_SCOPES = "nova-nested-.scope.d/order.conf"
# A reboot empties it.
_OVERRIDE = Path(f"/run/systemd/system/{AGENT}.d/upgrade.conf")
# The program of a unit's line, which ends before the agent's subcommand.
_PROGRAM = re.compile(r"^(Exec(?:Start|Stop)=).*?(?= (?:run|shutdown)\b)", re.MULTILINE)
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
        "command": " ".join(map(_quoted, installation.command())),
        "environment": f"Environment={_quoted(f'{FILE_VARIABLE}={named}')}\n" if named else "",
        "state_dir": _quoted(str(state_dir)),
    }
    return {name: text.format(**values) for name, text in _TEXTS.items()}


def install(state_dir: Path) -> None:
    write(texts(state_dir))
    commands.run("systemctl", "enable", SERVERS, AGENT)


def use_command(program: Path) -> None:
    """Have the units start another program. What else their owner has changed in them stays."""
    old = {n: (FOLDER / n).read_text() for n in (AGENT, SERVERS) if (FOLDER / n).exists()}
    new = {n: _PROGRAM.sub(lambda line: line[1] + _quoted(str(program)), old[n]) for n in old}
    if new != old and has_systemd():
        write(new)


@contextlib.contextmanager
def overridden(program: Path) -> Iterator[None]:
    """Have the agent's unit start another program for a while, and at most until a reboot."""
    _OVERRIDE.parent.mkdir(exist_ok=True)
    _OVERRIDE.write_text(f"[Service]\nExecStart=\nExecStart={_quoted(str(program))} run\n")
    try:
        commands.run("systemctl", "daemon-reload")
        yield
    finally:
        _OVERRIDE.unlink()
        with contextlib.suppress(OSError):
            _OVERRIDE.parent.rmdir()
        commands.run("systemctl", "daemon-reload")


def restart() -> None:
    """Restart the agent, also if systemd has given up on one that kept failing."""
    commands.run("systemctl", "reset-failed", AGENT)
    commands.run("systemctl", "restart", AGENT)


def disable(name: str) -> None:
    if has_systemd() and (FOLDER / name).exists():
        commands.run("systemctl", "disable", "--now", name)


def remove() -> None:
    """Remove the systemd units, once no server is left and the agent has stopped."""
    if has_systemd():
        disable(SERVERS)
        for name in _TEXTS:
            (FOLDER / name).unlink(missing_ok=True)
            # The folder of a drop-in, unless the machine's owner has one there too.
            if (folder := (FOLDER / name).parent) != FOLDER:
                with contextlib.suppress(OSError):
                    folder.rmdir()
        commands.run("systemctl", "daemon-reload")


def write(by_name: dict[str, str]) -> None:
    for name, text in by_name.items():
        (FOLDER / name).parent.mkdir(exist_ok=True)
        files.write_atomically(FOLDER / name, text, 0o644)
    commands.run("systemctl", "daemon-reload")


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
