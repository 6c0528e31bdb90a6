"""System calls that the package's Python lacks, since it is built against an old glibc."""

import ctypes
import os

MFD_ALLOW_SEALING = 2
F_ADD_SEALS, F_SEAL_GROW = 1033, 4

_MFD_CLOEXEC = 1
# The same on every architecture. glibc has functions for them only from 2.36.
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434
_libc = ctypes.CDLL(None, use_errno=True)


def memfd_create(name: str, flags: int = 0) -> int:
    return _checked(_libc.memfd_create(name.encode(), _MFD_CLOEXEC | flags))


def pidfd_open(pid: int) -> int:
    return _checked(_libc.syscall(*map(ctypes.c_long, (_PIDFD_OPEN, pid, 0))))


def pidfd_send_signal(descriptor: int, number: int) -> None:
    _checked(_libc.syscall(*map(ctypes.c_long, (_PIDFD_SEND_SIGNAL, descriptor, number, 0, 0))))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result
