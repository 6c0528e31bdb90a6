"""One volume's NBD server. It reads what a hostile host sends, so it runs in a sandbox.

It ends by itself before its worker's lease can have gone to another worker. So whoever holds a
host's lease knows of every export that the host can reach, even after a crash or a freeze.
"""

import contextlib
import json
import os
import signal
import socket
import struct
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from nova_nested.common.exceptions import ConfigError
from nova_nested.compute.volumes import qos
from nova_nested.compute.volumes.backends import Opened
from nova_nested.protocol import messages

_START_SECONDS, _STOP_SECONDS = 30, 10
# The flag for the fixed newstyle handshake, and NBD_OPT_ABORT.
_ABORT = struct.pack("!I8sII", 1, b"IHAVEOPT", 2, 0)
_SYSTEM = (
    *("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"),
    *("/etc/hosts", "/etc/nsswitch.conf", "/etc/resolv.conf"),
)
# Each line of its input says for how many seconds it may go on. Ceph's lock is freed at once only
# after a clean exit, for which there is more time when the worker has hung up than when it is late.
_INIT = """
"$@" </dev/null &
server=$!
{
    status=0
    read -r seconds || status=1
    while [ $status = 0 ]; do read -rt "$seconds" seconds || status=$?; done
    kill $server
    sleep $((status > 128 ? 1 : 5))
} <&0 &
wait -n
"""


class NbdServer:
    """qemu-storage-daemon under bubblewrap, on a socket that has no name."""

    def __init__(
        self, opened: Opened, read_only: bool, limits: Mapping[str, int], seconds: float
    ) -> None:
        with contextlib.ExitStack() as held:
            listening = held.enter_context(socket.socket(socket.AF_UNIX))
            with tempfile.TemporaryDirectory() as folder:
                listening.bind(f"{folder}/nbd")
                self._address = os.open(f"{folder}/nbd", os.O_PATH)
            listening.listen()
            news, theirs = (held.enter_context(each) for each in socket.socketpair())
            self._process = subprocess.Popen(
                [
                    *sandbox(opened, theirs.fileno()),
                    *_server(opened, read_only, limits, listening.fileno()),
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=(listening.fileno(), theirs.fileno()),
                env={"PATH": os.defpath},
                bufsize=0,
                start_new_session=True,
            )
            assert self._process.stdin
            self._lifeline = self._process.stdin
            os.set_blocking(self._lifeline.fileno(), False)
            self.prolong(seconds)
            theirs.close()
            self._init: int | None = None
            with news.makefile() as file, contextlib.suppress(ValueError, ProcessLookupError):
                self._init = os.pidfd_open(json.load(file)["child-pid"])

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def prolong(self, seconds: float) -> None:
        with contextlib.suppress(OSError, ValueError):
            self._lifeline.write(f"{min(max(seconds, 0.01), 3600):.2f}\n".encode())

    def connect(self) -> socket.socket:
        """Return once it has greeted, which it does only when the last client is gone."""
        client = socket.socket(socket.AF_UNIX)
        try:
            client.settimeout(_START_SECONDS)
            client.connect(f"/proc/self/fd/{self._address}")
            if not client.recv(1, socket.MSG_PEEK):
                raise ConnectionError("the NBD server has ended")
        except OSError:
            client.close()
            raise
        client.settimeout(None)
        return client

    def stop(self) -> None:
        """Return once nothing of it is left."""
        self._lifeline.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_STOP_SECONDS)
        if self._init is not None:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._init, signal.SIGKILL)
            os.close(self._init)
        os.close(self._address)
        self._process.wait()


def say_goodbye(client: socket.socket) -> None:
    """End a new connection as the protocol wants, or the server would log an error."""
    with client, contextlib.suppress(OSError):
        client.settimeout(_STOP_SECONDS)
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
    opened: Opened, read_only: bool, limits: Mapping[str, int], listening: int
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
    server = {"addr": {"type": "fd", "str": str(listening)}, "max-connections": 1}
    export = {"type": "nbd", "id": "export", "node-name": "volume", "name": messages.NBD_EXPORT}
    return [
        *("bash", "-c", _INIT, "export", "qemu-storage-daemon", *group),
        *("--blockdev", json.dumps(node), "--nbd-server", json.dumps(server)),
        *("--export", json.dumps({**export, "writable": not read_only})),
    ]
