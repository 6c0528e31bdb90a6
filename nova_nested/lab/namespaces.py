"""Making the lab's namespaces, and getting into them."""

import ctypes
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from nova_nested.common.process import Process
from nova_nested.lab.cgroups import Cgroup
from nova_nested.lab.layout import GUEST_FILES, Lab, LabError

_libc = ctypes.CDLL(None, use_errno=True)
_KINDS = ("cgroup", "ipc", "uts", "net", "pid_for_children", "mnt")
_READY_SECONDS = 30


def create(
    script: str,
    arguments: Sequence[str],
    cgroup: Cgroup,
    log: Path,
    environment: Mapping[str, str],
    own_cgroup_root: bool = False,
    own_network: bool = True,
) -> Process:
    """Run a script of guest/ as the init of new namespaces, until it says "ready"."""
    flags = ["--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
    flags += ["--cgroup"] * own_cgroup_root + ["--net"] * own_network
    with log.open("ab") as output:
        start = output.tell()
        holder = subprocess.Popen(
            ["unshare", *flags, "sh", GUEST_FILES / script, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment,
            cwd="/",
            start_new_session=True,
            preexec_fn=cgroup.join,
        )
    deadline = time.monotonic() + _READY_SECONDS
    while b"ready\n" not in (said := log.read_bytes()[start:]):
        if holder.poll() is not None or time.monotonic() > deadline:
            raise LabError(f"Cannot make the namespaces of {log.stem}:\n{said.decode()}")
        time.sleep(0.02)
    return Process(holder.pid)


def holder_file(lab: Lab) -> Path:
    return lab.run / "holder"


def holder(lab: Lab) -> Process | None:
    """The process through which the lab's namespaces are reached."""
    return Process.recall(holder_file(lab))


def in_lab(lab: Lab, work: Callable[[], int | None]) -> int:
    found = holder(lab)
    if found is None:
        raise LabError("The lab is not up. Run 'nova-nested-lab up'.")
    return inside(found, Cgroup.of(lab) / "services", work)


def inside(target: Process, cgroup: Cgroup, work: Callable[[], int | None]) -> int:
    """Run `work` in a child in the target's namespaces. Return its exit status."""

    def enter() -> int:
        cgroup.join()
        here = Path.cwd()
        for descriptor in [os.open(f"/proc/{target.pid}/ns/{k}", os.O_RDONLY) for k in _KINDS]:
            set_namespace(descriptor)
        os.chdir(here if here.is_dir() else "/")
        # Only a child is born into the PID namespace.
        return in_child(work)

    return in_child(enter)


def set_namespace(descriptor: int) -> None:
    if _libc.setns(descriptor, 0):
        raise LabError(f"Cannot enter the lab: {os.strerror(ctypes.get_errno())}. Run as root.")


def become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), environment)
    except OSError as error:
        raise LabError(f"Cannot run {command[0]}: {error.strerror}.") from None


def in_child(work: Callable[[], int | None]) -> int:
    sys.stdout.flush()
    child = os.fork()
    if not child:
        status = 1
        try:
            status = work() or 0
        except LabError as error:
            print(error, file=sys.stderr)
        except KeyboardInterrupt:
            status = 128 + signal.SIGINT
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            os._exit(status)
    # The terminal interrupts the child itself.
    on_interrupt = signal.signal(signal.SIGINT, lambda *_: None)
    on_terminate = signal.signal(signal.SIGTERM, lambda number, _: os.kill(child, number))
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    signal.signal(signal.SIGINT, on_interrupt)
    signal.signal(signal.SIGTERM, on_terminate)
    return code if code >= 0 else 128 - code
