"""Whether this host can run a container's first program. The runtime would tell only by exiting."""

import platform
from pathlib import Path

from nova_nested.agent.container import launch
from nova_nested.agent.container.guest_files import GuestFiles
from nova_nested.agent.errors import UnusableImage

# By e_machine in the ELF header.
_MACHINES = {
    **{3: "i686", 21: "ppc64le", 22: "s390x", 40: "armv7l"},
    **{62: "x86_64", 183: "aarch64", 243: "riscv64"},
}
_ALSO_RUNS = {"x86_64": "i686", "aarch64": "armv7l"}
_EMULATORS = Path("/proc/sys/fs/binfmt_misc")
_BIG_ENDIAN = b"\x02"
# What Linux reads of a program, and how many scripts it follows.
_HEAD_BYTES, _MOST_SCRIPTS = 256, 5


def check(first: launch.Launch, files: GuestFiles) -> None:
    path = next(filter(files.find, launch.candidates(first)), "")
    for _ in range(_MOST_SCRIPTS):
        head = files.read(path, _HEAD_BYTES)
        if not head.startswith(b"#!"):
            _check_machine(path, head)
            return
        line = head[2:].partition(b"\n")[0].decode(errors="replace")
        script, path = path, line.replace("\t", " ").strip(" ").partition(" ")[0]
        if path.endswith("\r"):
            raise UnusableImage(
                f"its {script} has Windows line ends. Save the file with LF, and build the image "
                "again."
            )
        if path.startswith("/") and not files.find(path):
            raise UnusableImage(
                f"its {script} needs {path}, which the image lacks. Add that program to the image."
            )


def _check_machine(path: str, head: bytes) -> None:
    if not head.startswith(b"\x7fELF"):
        return
    number = int.from_bytes(head[18:20], "big" if head[5:6] == _BIG_ENDIAN else "little")
    wanted, own = _MACHINES.get(number, "another processor"), platform.machine()
    is_known = own in _MACHINES.values()
    if is_known and wanted not in (own, _ALSO_RUNS.get(own)) and not _is_emulated(wanted):
        raise UnusableImage(
            f"its {path} is for {wanted}, and the host is {own}. Upload the image for {own}, or "
            "set hw_architecture on this image."
        )


def _is_emulated(machine: str) -> bool:
    return (_EMULATORS / f"qemu-{machine}").exists()
