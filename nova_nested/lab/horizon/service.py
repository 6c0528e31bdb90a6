"""Starting Horizon in the lab, and publishing it and the serial console on the loopback address."""

import dataclasses
import importlib.metadata
import importlib.resources
import socket
import subprocess
from pathlib import Path

from nova_nested.lab import cache, daemons, hardened, layout, namespaces, programs, settings
from nova_nested.lab.cgroups import Cgroup
from nova_nested.lab.layout import Lab, LabError

_CONSOLE_SOCKET = "console.sock"


def daemon(lab: Lab) -> daemons.Daemon:
    command = [
        *("gunicorn", "-c", "python:nova_nested.lab.gunicorn", "--preload"),
        *("-b", f"127.0.0.1:{layout.DASHBOARD_PORT}", "-b", f"unix:{_socket(lab)}"),
        "nova_nested.lab.horizon.wsgi",
    ]
    environment = _environment(lab, lab.run / "horizon")
    return daemons.Daemon("horizon", command, layout.DASHBOARD_PORT, environment)


def console_relay(lab: Lab) -> daemons.Daemon:
    """The inner half of the way from the machine's loopback address to Nova's serial proxy."""
    ends = (
        f"UNIX-LISTEN:{_CONSOLE_SOCKET},unlink-early,fork",
        f"TCP:127.0.0.1:{layout.CONSOLE_PORT}",
    )
    return daemons.Daemon("console-relay", ["socat", "-d", "-d", *ends], "listening on")


def start(lab: Lab) -> None:
    """Start Horizon from outside the lab, and print its address and logins. Safe to repeat."""
    if not (lab.run / "horizon").exists():
        (lab.run / "horizon").symlink_to(cache.folder_of(lab, "horizon", _recipe(), _compress))
    dataclasses.replace(settings.Settings.load(lab), dashboard=True).save(lab)

    def unless_running() -> None:
        for each in (daemon(lab), console_relay(lab)):
            if not daemons.find(lab, each.name):
                daemons.start(lab, each).wait()

    if namespaces.in_lab(lab, unless_running):
        raise LabError("Horizon did not start. See 'nova-nested-lab logs horizon'.")
    if not (address := lab.run / "horizon-address").exists():
        port = _publish(lab, layout.DASHBOARD_PORT, _socket(lab).name)
        address.write_text(f"http://127.0.0.1:{port}/")
    if not (console := _console_address(lab)).exists():
        console.write_text(f"ws://127.0.0.1:{_publish(lab, layout.CONSOLE_PORT, _CONSOLE_SOCKET)}/")
    print(f"Horizon is at {address.read_text()}")
    print(f"  its serial consoles use {console.read_text()}")
    for user in layout.PROJECTS:
        print(f"  user {user}, password {settings.passwords(lab)[user]}")


def _publish(lab: Lab, usual_port: int, socket_name: str) -> int:
    """Publish a port by a relay in the machine's network and the lab's cgroup."""
    try:
        probe = socket.create_server(("127.0.0.1", usual_port))
    except OSError:
        probe = socket.create_server(("127.0.0.1", 0))
    with probe:
        port: int = probe.getsockname()[1]
    listen = f"TCP-LISTEN:{port},bind=127.0.0.1,reuseaddr,fork"
    with lab.log("horizon").open("ab") as log:
        subprocess.Popen(
            ["socat", listen, f"UNIX-CONNECT:{socket_name}"],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=lab.environment(),
            cwd=lab.run,
            start_new_session=True,
            preexec_fn=(Cgroup.of(lab) / "services").join,
        )
    return port


def _socket(lab: Lab) -> Path:
    return lab.run / "horizon.sock"


def _console_address(lab: Lab) -> Path:
    return lab.run / "console-address"


def _environment(lab: Lab, folder: Path) -> dict[str, str]:
    has_tls = settings.Settings.load(lab).hardened
    return {
        "DJANGO_SETTINGS_MODULE": "nova_nested.lab.horizon.settings",
        "NESTED_HORIZON_FOLDER": str(folder),
        "NESTED_HORIZON_CONSOLE": str(_console_address(lab)),
        # As in most deployments. The hardened cloud has only public endpoints.
        "NESTED_HORIZON_ENDPOINT_TYPE": "publicURL" if has_tls else "internalURL",
        "NESTED_HORIZON_KEY": settings.passwords(lab)["service"],
        "NESTED_HORIZON_KEYSTONE": f"{layout.url('identity', has_tls)}/v3",
        **({"NESTED_HORIZON_AUTHORITY": str(hardened.authority_file(lab))} if has_tls else {}),
    }


def _recipe() -> bytes:
    ours = Path(str(importlib.resources.files("nova_nested.dashboard")), "static", "nested")
    version = importlib.metadata.version("horizon").encode()
    return b"".join([version, *(each.read_bytes() for each in sorted(ours.iterdir()))])


def _compress(lab: Lab, folder: Path) -> None:
    environment = lab.environment() | _environment(lab, folder)
    for words in (("collectstatic", "--noinput"), ("compress", "--force")):
        programs.run(lab, "django-admin", *words, environment=environment)
