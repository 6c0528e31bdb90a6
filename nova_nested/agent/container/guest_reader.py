"""Prints the start of a file of a running container, with no more than its root's rights.

The agent runs this as a program, since the guest decides what its links and mounts lead to, and a
read may never return. The arguments are a descriptor of the guest's root folder, the host's ID for
the guest's root, the path, and the most bytes. A file that is missing or not plain reads as empty.
"""

import os
import stat
import sys


def read(root: int, owner: int, path: str, most: int) -> bytes:
    os.fchdir(root)
    os.chroot(".")
    os.setgroups([])
    os.setgid(owner)
    os.setuid(owner)
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except (FileNotFoundError, NotADirectoryError):
        return b""
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        return b""
    with os.fdopen(descriptor, "rb") as file:
        return file.read(most)


if __name__ == "__main__":
    try:
        content = read(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], int(sys.argv[4]))
    except OSError as error:
        sys.exit(error.strerror)
    sys.stdout.buffer.write(content)
