"""One volume's NBD server. It reads what a hostile host sends, so it runs in a sandbox.

It is no child of the worker, and runs until a worker on this machine stops it.
"""

import json
import os
import signal
import socket
import struct
import subprocess
from collections.abc import Mapping
from pathlib import Path

from nova_nested.common.exceptions import ConfigError
from nova_nested.common.process import Process
from nova_nested.compute.volumes import qos
from nova_nested.compute.volumes.backends import Opened
from nova_nested.protocol import messages

START_SECONDS, _STOP_SECONDS = 30, 10
# The flag for the fixed newstyle handshake, and NBD_OPT_ABORT.
_ABORT = struct.pack("!I8sII", 1, b"IHAVEOPT", 2, 0)
_SYSTEM = (
    *("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"),
    *("/etc/hosts", "/etc/nsswitch.conf", "/etc/resolv.conf"),
)


def start(
    opened: Opened,
    read_only: bool,
    limits: Mapping[str, int],
    listening: socket.socket,
    process_file: Path,
) -> None:
    """Start qemu-storage-daemon under bubblewrap. The file names it to `is_running` and `stop`."""
    news, theirs = socket.socketpair()
    command = [*sandbox(opened, theirs.fileno()), *_server(opened, read_only, limits, listening)]
    with news, news.makefile() as file:
        with theirs:
            subprocess.run(
                ["setsid", "--fork", *command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=(listening.fileno(), theirs.fileno()),
                env={"PATH": os.defpath},
                cwd="/",
                check=True,
            )
        Process(json.load(file)["child-pid"]).remember(process_file)


def is_running(process_file: Path) -> bool:
    return Process.recall(process_file) is not None


def stop(process_file: Path) -> None:
    """Return once nothing of it is left: it is the first process of its namespace."""
    if process := Process.recall(process_file):
        # Ceph's lock is freed at once only after a clean exit.
        process.send(signal.SIGTERM)
        if not process.wait(_STOP_SECONDS):
            process.send(signal.SIGKILL)
            process.wait()
    process_file.unlink(missing_ok=True)


def probe(client: socket.socket) -> None:
    """Wait until a new server greets, which it does once the volume is open. Raises OSError."""
    with client:
        if not client.recv(1):
            raise ConnectionError("the NBD server has ended")
        # It would log an error for a client that only hangs up.
        client.sendall(_ABORT)
        while client.recv(len(_ABORT)):
            pass


def check_machine() -> None:
    command = [*sandbox(Opened({})), "qemu-storage-daemon", "--version"]
    try:
        problem = subprocess.run(command, capture_output=True, env={"PATH": os.defpath}).stderr
    except OSError as error:
        problem = str(error).encode()
    if problem:
        raise ConfigError(
            f"Volumes cannot be exported: {problem.decode(errors='replace').strip()}. Install "
            "bubblewrap 0.8 or later and qemu-system-common, and allow user namespaces."
        )


def sandbox(opened: Opened, news: int | None = None) -> list[str]:
    """The start of a command line. bubblewrap writes the ID of its first process to `news`."""
    shown = [("--ro-bind-try", each, each) for each in _SYSTEM]
    shown += [("--ro-bind", str(file), place) for place, file in opened.files.items()]
    devices = (Path("/dev/null"), Path("/dev/urandom"), *opened.devices)
    shown += [("--dev-bind", str(each), str(each)) for each in devices]
    return [
        *("bwrap", "--unshare-all", *["--share-net"] * opened.needs_network),
        *("--unshare-user", "--disable-userns", "--uid", "65534", "--gid", "65534"),
        *("--cap-drop", "ALL", "--as-pid-1", "--new-session"),
        *(word for each in shown for word in each),
        *("--remount-ro", "/", *(() if news is None else ("--info-fd", str(news)))),
        *("prlimit", f"--data={2 * 1024**3}", "--core=0"),
    ]


def _server(
    opened: Opened, read_only: bool, limits: Mapping[str, int], listening: socket.socket
) -> list[str]:
    node, group = {**opened.blockdev, "discard": "unmap"}, []
    if limits:
        made = {"qom-type": "throttle-group", "id": "qos", "limits": limits}
        group = ["--object", json.dumps(made)]
        # The filter counts a discard as a write of its length, so one fstrim would stall for hours.
        discard = "ignore" if qos.limits_written_bytes(limits) else "unmap"
        node = {"driver": "throttle", "throttle-group": "qos", "file": node, "discard": discard}
    node |= {"node-name": "volume", "read-only": read_only}
    # With one connection, no write of an old one can land after those of the next.
    server = {"addr": {"type": "fd", "str": str(listening.fileno())}, "max-connections": 1}
    export = {"type": "nbd", "id": "export", "node-name": "volume", "name": messages.NBD_EXPORT}
    return [
        *("qemu-storage-daemon", *group),
        *("--blockdev", json.dumps(node), "--nbd-server", json.dumps(server)),
        *("--export", json.dumps({**export, "writable": not read_only})),
    ]
