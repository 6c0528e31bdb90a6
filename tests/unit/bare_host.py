"""A host in namespaces and a cgroup of its own, with real containers and no cloud."""

import contextlib
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import uuid
from pathlib import Path

import msgspec
import pytest

from nova_nested.agent import config
from nova_nested.agent.system import commands
from nova_nested.common import threads
from nova_nested.lab import cgroups, layout
from nova_nested.protocol import messages

_PROGRAMS = ("busybox", "crun", "debugfs", "nbdfuse", "qemu-nbd", "qemu-storage-daemon", "runc")
needs_containers = pytest.mark.skipif(
    os.geteuid() != 0 or os.uname().machine != "x86_64" or not all(map(commands.find, _PROGRAMS)),
    reason=f"It needs root, x86_64 and {', '.join(_PROGRAMS)}.",
)

RUN = "/run/nova-nested-agent"
IDLE = "trap exit TERM; echo ready; while :; do sleep 999 & wait; done"
# It ends when its input does, and the kernel then kills all that could keep a volume stalled.
_INIT = f"""
    mount -t tmpfs -o mode=755 tmpfs /run
    umount --lazy /sys; mount -t sysfs sysfs /sys
    sh {layout.GUEST_FILES}/mount-cgroups /sys/fs/cgroup "$@"
    ip link add br-rack type bridge; ip address add 10.1.0.1/24 dev br-rack; ip link set br-rack up
    echo ready; cat; exit
"""
# Each calls sync(2) by another ABI of x86_64, and exits with the result.
_SYNC_CALLS = {"sync-i386": "b824000000cd80", "sync-x32": "b8a20000400f05"}
_EXIT_WITH_RESULT = "89c7b83c0000000f05"
_VOLUME_BYTES = 2**30
# Limits only keep a broken run from hanging.
_SECONDS = 60


def until(check, seconds=_SECONDS):
    assert threads.poll(check, seconds, 0.2)


class Volume:
    """A file behind an NBD server."""

    def __init__(self, folder, slot, mount):
        self.told = messages.Volume(str(uuid.uuid4()), slot, False, mount, messages.Origin.OWN)
        self.id, self.file = self.told.id, folder / f"{self.told.id}.raw"
        self.file.touch()
        os.truncate(self.file, _VOLUME_BYTES)
        self.file.with_suffix(".size").write_text(str(_VOLUME_BYTES))
        self.server = subprocess.Popen(
            [
                *("setpriv", "--pdeathsig=KILL", "qemu-nbd", "--persistent", "--shared=0"),
                *("--format=raw", f"--export-name={messages.NBD_EXPORT}", "--discard=unmap"),
                *(f"--socket={self.file.with_suffix('.nbd')}", self.file),
            ]
        )
        until(self.file.with_suffix(".nbd").exists)

    @contextlib.contextmanager
    def stalled(self):
        """Every sync(2) of this machine waits meanwhile, so keep it short."""
        self.server.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.server.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def refusing(self):
        """It takes no new client."""
        hidden = self.file.with_suffix(".nbd").rename(self.file.with_suffix(".hidden"))
        try:
            yield
        finally:
            hidden.rename(self.file.with_suffix(".nbd"))


class BareHost:
    def __init__(self, folder, oci_runtime="crun"):
        self.folder, self._agent, self._volumes, self._servers = folder, None, [], []
        (folder / "agent.conf").write_text(
            f"[agent]\nstate_dir = {folder}/state\noci_runtime = {oci_runtime}\n"
            # Not the IDs of a lab's hosts.
            f"first_id = {2**29}\nshutdown_timeout = 1\n"
        )
        _make_image(folder)
        self._group = cgroups.Cgroup.of(layout.Lab(folder))
        self._group.create()
        hierarchies = set() if cgroups.is_unified() else set(cgroups.hierarchies())
        self._init = subprocess.Popen(
            [
                *("unshare", "--mount", "--net", "--cgroup", "--pid", "--fork", "--mount-proc"),
                *("sh", "-ec", _INIT, "init", *hierarchies - {cgroups.UNIFIED}),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            preexec_fn=self._group.join,
        )
        assert self._init.stdout.readline() == b"ready\n"
        self._group.move_processes_to("init")
        self._pid = int(Path(f"/proc/{self._init.pid}/task/{self._init.pid}/children").read_text())

    def close(self):
        self._init.communicate()
        self.clear_volumes()
        self._group.destroy()
        shutil.rmtree(self.folder / "state")

    def clear(self):
        self.start_agent()
        while self._servers:
            self.tell(messages.DestroyServer(self._servers.pop()))
        self.clear_volumes()

    def clear_volumes(self):
        while self._volumes:
            (volume := self._volumes.pop()).server.kill()
            volume.server.wait()
            volume.file.unlink()

    def start(self, *command, **options):
        return subprocess.Popen(
            ["nsenter", "--all", f"--target={self._pid}", *command],
            env={
                **os.environ,
                "PYTHONPATH": str(Path(__file__).parents[2]),
                config.FILE_VARIABLE: str(self.folder / "agent.conf"),
            },
            preexec_fn=(self._group / "init").join,
            stdin=subprocess.DEVNULL,
            **options,
        )

    def run(self, *command, seconds=_SECONDS):
        process = self.start(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        said = process.communicate(timeout=seconds)[0]
        assert process.returncode == 0, said
        return said

    def command(self, *words, **options):
        return self.run(sys.executable, "-m", "nova_nested.agent", *words, **options)

    def exec(self, server_id, script, **options):
        return self.command("exec", server_id, "--", "sh", "-ec", script, **options)

    def processes(self, pattern):
        found = self.start("pgrep", "--full", pattern, stdout=subprocess.PIPE, text=True)
        return found.communicate()[0].split()

    def path(self, inside):
        return Path(f"/proc/{self._pid}/root{inside}")

    def start_agent(self):
        if self._agent and self._agent.poll() is None:
            return
        (requests := self.folder / "requests").unlink(missing_ok=True)
        self._agent = self.start(sys.executable, "-m", "tests.unit.bare_agent", "run")
        until(lambda: requests.exists() or self._agent.poll() is not None)
        assert self._agent.poll() is None

    def kill_agent(self):
        self.kill(f"{RUN}/agent")
        self._agent.wait(10)

    def kill(self, process_file):
        self.run("sh", "-c", f"kill -KILL {self.path(process_file).read_text().split()[0]}")

    def ask(self, request, seconds=_SECONDS):
        with socket.socket(socket.AF_UNIX) as agent:
            agent.settimeout(seconds)
            agent.connect(str(self.folder / "requests"))
            agent.sendall(msgspec.json.encode(request))
            agent.shutdown(socket.SHUT_WR)
            return json.load(agent.makefile())

    def tell(self, request, **options):
        assert self.ask(request, **options) == {"type": "Done"}

    def stream(self, kind, server_id):
        """The user's end of the stream that this kind of request opens."""
        ticket = messages.Ticket(str(uuid.uuid4()), bytes(messages.SECRET_BYTES))
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(self.folder / ticket.home[:8]))
            listener.listen()
            self.tell(kind(server_id, ticket))
            return listener.accept()[0]

    def root_archive(self):
        """The content of a tar file of its usual image."""
        return commands.printed_by("tar", "--create", "-C", self.folder / "image", ".")

    def image(self, archive):
        """Have the agent unpack an archive. The result is for `create`."""
        image = messages.Image(uuid.uuid4().hex, "rootfs")
        shutil.copy(archive, self.folder / f"{image.key}.tar")
        self.tell(messages.BeginImage(image), seconds=5 * _SECONDS)
        return image

    def power(self, server_id):
        return self.ask(messages.Describe())["servers"].get(server_id)

    def volume(self, mount="/data"):
        self._volumes.append(Volume(self.folder, len(self._volumes) + 2, mount))
        return self._volumes[-1]

    def create(self, script=IDLE, volumes=(), restart="never", memory_mb=64, config=None, **more):
        """`config` has more keys of #container-config, and `more` more fields of the spec."""
        settings = {"command": ("sh", "-c", script), "restart": restart, **(config or {})}
        spec = messages.ServerSpec(
            *(str(uuid.uuid4()), "name", "container", messages.Size(1, memory_mb, 1)),
            image=more.pop("image", messages.Image("busybox", "rootfs")),
            container=messages.ContainerConfig(**settings),
            volumes=tuple(each.told for each in volumes),
            **more,
        )
        self._servers.append(spec.id)
        self.tell(messages.CreateServer(spec, {}))
        return spec.id

    def disk(self, server_id, name="disk"):
        return self.folder / "state" / "servers" / server_id / name

    def console(self, server_id):
        return self.disk(server_id, "console.log").read_text()

    def await_console(self, server_id, text, count=1):
        threads.poll(lambda: self.console(server_id).count(text) >= count, _SECONDS, 0.2)
        assert self.console(server_id).count(text) >= count, self.console(server_id)


def stored(disk, path):
    """What a file would hold after a power cut, which leaves only the disk's own blocks."""
    commands.copy_sparse(disk, copy := disk.with_name("copy"))
    try:
        subprocess.run([commands.find("e2fsck"), "-pE", "journal_only", copy], capture_output=True)
        read = [commands.find("debugfs"), "-R", f"cat {path}", copy]
        return subprocess.run(read, capture_output=True, text=True).stdout
    finally:
        copy.unlink()


def read_if_there(file):
    with contextlib.suppress(OSError):
        return file.read_text()
    return ""


def _make_image(folder):
    (programs := folder / "image" / "bin").mkdir(parents=True)
    busybox = shutil.copy(commands.find("busybox"), programs)
    for name in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}:
        (programs / name).symlink_to("busybox")
    for name, call in _SYNC_CALLS.items():
        (programs / name).write_bytes(_executable(bytes.fromhex(call + _EXIT_WITH_RESULT)))
        (programs / name).chmod(0o755)
    commands.run("tar", "--create", "--file", folder / "image.tar", "-C", programs.parent, ".")


def _executable(code):
    """An ELF file of one segment."""
    base, size = 0x400000, 120 + len(code)
    header = struct.pack("<HHIQQQIHHHHHH", 2, 62, 1, base + 120, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    segment = struct.pack("<IIQQQQQQ", 1, 5, 0, base, base, size, size, 4096)
    return b"\x7fELF\2\1\1".ljust(16, b"\0") + header + segment + code


@contextlib.contextmanager
def running(tmp_path_factory, *arguments):
    with contextlib.closing(BareHost(tmp_path_factory.mktemp("host"), *arguments)) as host:
        host.start_agent()
        yield host
