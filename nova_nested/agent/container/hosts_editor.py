"""Keeps our lines in a container's /etc/hosts, in place, while its programs read the file.

An application's file is a mount, and cannot be replaced. So no line ever moves: one is written as a
comment and then switched on by its first byte, and switched off the same way. A reader thus meets
neither half a line nor a gap. Our lines end with a mark, and all others are the guest's.

For running containers this is a helper, since the guest decides what its links and mounts lead to,
and a write may never return. A request has the host's ID for the guest's root. Its descriptors are
the guest's root folder, a file of the lines, and a pipe for the outcome.
"""

import contextlib
import fcntl
import os
import select
import signal
import socket
import stat

PATH = "/etc/hosts"
# With this line in the file, we keep out of it.
OPT_OUT = b"# nova-nested: off"
# Between the two kinds of lines in a request.
DIVIDER = b"\0"

_MARK = b" # nova-nested\n"
# Lines have few different lengths, so that a new one finds an old one's place.
_STEP = 16
_MOST_BYTES = 16 * 1024**2
_IDLE_SECONDS = 10


def our_lines(content: bytes, extra: bytes, found: bytes) -> list[bytes]:
    """The lines that belong in a file. Names that the user has given go before those `found`."""
    guests = [each for each in content.splitlines(keepends=True) if not each.endswith(_MARK)]
    if any(each.strip() == OPT_OUT for each in guests):
        return []
    given = (line.partition(b"#")[0].lower() for line in (*guests, *extra.splitlines()))
    taken = {name for line in given for name in line.split()[1:]}
    lines = extra.splitlines()
    for address, *names in map(bytes.split, found.splitlines()):
        if free := [each for each in names if each not in taken]:
            lines.append(address + b"\t" + b" ".join(free))
    return [each + b" " * (-len(each) % _STEP) + _MARK for each in dict.fromkeys(lines)]


def edit(file: int, extra: bytes, found: bytes) -> None:
    """Bring our lines in an open file up to date. It is not written to if they are."""
    status = os.fstat(file)
    if not stat.S_ISREG(status.st_mode) or status.st_size > _MOST_BYTES:
        raise OSError(f"it is not a plain file of at most {_MOST_BYTES} bytes")
    content = os.pread(file, status.st_size, 0)
    if content.endswith(_MARK[:-1]):
        # The guest has dropped the end of the last line, which is ours all the same.
        _append(file, b"\n")
        content += b"\n"
    missing = dict.fromkeys(our_lines(content, extra, found))
    unused: dict[int, list[int]] = {}
    outdated, offset = [], 0
    for line in content.splitlines(keepends=True):
        if line in missing:
            del missing[line]
        elif line.endswith(_MARK) and line.startswith(b"#"):
            unused.setdefault(len(line), []).append(offset)
        elif line.endswith(_MARK) and line != _MARK:
            outdated.append((offset, len(line)))
        offset += len(line)
    start = b"" if content.endswith(b"\n") or not content else b"\n"
    try:
        for line in missing:
            if places := unused.get(len(line)):
                os.pwrite(file, line[1:], (offset := places.pop(0)) + 1)
            else:
                offset, start = _append(file, start + b"#" + line[1:]) - len(line), b""
            os.pwrite(file, line[:1], offset)
    finally:
        # This needs no room, so a full disk leaves no name at an address that it has lost.
        for offset, length in outdated:
            os.pwrite(file, b"#", offset)
            # With blanks, a reader that is amid the line could take the start of a name for one.
            os.pwrite(file, b"-" * (length - len(_MARK) - 1), offset + 1)


def _append(file: int, data: bytes) -> int:
    """Add to the end, wherever the guest has moved that by now. Return the new end."""
    usual = fcntl.fcntl(file, fcntl.F_GETFL)
    fcntl.fcntl(file, fcntl.F_SETFL, usual | os.O_APPEND)
    try:
        written = os.write(file, data)
    finally:
        fcntl.fcntl(file, fcntl.F_SETFL, usual)
    end = os.lseek(file, 0, os.SEEK_CUR)
    if written < len(data):
        os.ftruncate(file, end - written)
        raise OSError("the disk is full")
    return end


def _edit_as_guest(owner: int, root: int, lines: int) -> None:
    extra, _, found = os.pread(lines, _MOST_BYTES, 0).partition(DIVIDER)
    os.fchdir(root)
    os.chroot(".")
    os.setgroups([])
    os.setgid(owner)
    os.setuid(owner)
    edit(os.open(PATH, os.O_RDWR | os.O_NONBLOCK | os.O_NOCTTY), extra, found)


def _serve(requests: socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        if not select.select([requests], [], [], _IDLE_SECONDS)[0]:
            requests.shutdown(socket.SHUT_RD)
        owner, descriptors, _, _ = socket.recv_fds(requests, 64, 3)
        if not owner:
            return
        if os.fork() == 0:
            try:
                requests.close()
                _edit_as_guest(int(owner), *descriptors[:2])
            except OSError as error:
                with contextlib.suppress(OSError):
                    os.write(descriptors[2], str(error).encode())
            finally:
                os._exit(0)
        for each in descriptors:
            os.close(each)


if __name__ == "__main__" and os.fork() == 0:
    _serve(socket.socket(fileno=0))
