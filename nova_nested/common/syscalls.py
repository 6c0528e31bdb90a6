"""System calls that the Python of the agent's package lacks, for its old glibc."""

import ctypes
import functools
import os
import platform
import struct
from concurrent import futures

MFD_ALLOW_SEALING = 2
F_ADD_SEALS, F_SEAL_GROW = 1033, 4
SECCOMP_WAIT_KILLABLE_RECV = 32

_MFD_CLOEXEC = 1
_CLONE_NEWNET = 0x40000000
# The same on every architecture. glibc has functions for them only from 2.36.
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434
_SECCOMP = {"x86_64": 317, "aarch64": 277, "riscv64": 277, "ppc64le": 358, "s390x": 348}
_SET_MODE_FILTER, _NEW_LISTENER = 1, 8
# A BPF program of one instruction.
_ALLOW_ALL = struct.pack("HBBI", 0x06, 0, 0, 0x7FFF0000)
_libc = ctypes.CDLL(None, use_errno=True)


def memfd_create(name: str, flags: int = 0) -> int:
    return _checked(_libc.memfd_create(name.encode(), _MFD_CLOEXEC | flags))


def pidfd_open(pid: int) -> int:
    return _checked(_libc.syscall(*map(ctypes.c_long, (_PIDFD_OPEN, pid, 0))))


def pidfd_send_signal(descriptor: int, number: int) -> None:
    _checked(_libc.syscall(*map(ctypes.c_long, (_PIDFD_SEND_SIGNAL, descriptor, number, 0, 0))))


@functools.cache
def can_have_seccomp_listener(flags: int = 0) -> bool:
    """Whether a filter with these flags can have a listener. A process has one at most."""

    def attempt(number: int) -> bool:
        code = ctypes.create_string_buffer(_ALLOW_ALL)
        words = map(ctypes.c_long, (number, _SET_MODE_FILTER, _NEW_LISTENER | flags))
        listener = int(_libc.syscall(*words, struct.pack("HP", 1, ctypes.addressof(code))))
        if listener >= 0:
            os.close(listener)
        return listener >= 0

    number = _SECCOMP.get(platform.machine())
    # The filter belongs to this one thread.
    with futures.ThreadPoolExecutor(1) as thread:
        return number is not None and thread.submit(attempt, number).result()


def set_network_namespace(descriptor: int) -> None:
    _checked(_libc.setns(descriptor, _CLONE_NEWNET))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result
