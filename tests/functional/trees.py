"""Random trees of files, and all that can be seen of a tree.

As a program it acts as the root of a container: PROCESS_FILE, then `grow SEED` or `describe`.
"""

import contextlib
import ctypes
import hashlib
import json
import os
import random
import stat
import struct
import sys
from pathlib import Path

_NAMES = [
    *(b"plain", b"two words", b"-rf", b"new\nline", b"tab\t", b"back\\slash", b"*", b"'\"", b" "),
    *(b"\xff\xfe", "n\u00e4m\u00e9 \U0001f4be".encode(), b"L" * 250, b".wh.name", b"a=b%c", b"..."),
]
_IDS = (0, 1, 1000, 1234, 65533, 65535)
_USER, _GROUP, _OWNER, _OWN_GROUP, _MASK, _OTHER, _NOBODY = 2, 8, 1, 4, 16, 32, 2**32 - 1
# CAP_NET_RAW, permitted and effective.
_CAPABILITY = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)


def acl(user=1000, rights=6):
    """As the kernel stores it. Only the owner and `user` have rights."""
    entries = [(_OWNER, 6, _NOBODY), (_USER, rights, user), (_OWN_GROUP, 0, _NOBODY)]
    entries += [(_MASK, rights, _NOBODY), (_OTHER, 0, _NOBODY)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *each) for each in entries)


def grow(root, seed, whiteouts=True, count=120):
    dice, top = random.Random(seed), os.path.join(os.fsencode(root), b"tree-%d" % seed)
    os.mkdir(top)
    folders, files, made = [top], [], [top]
    for number in range(count):
        path = os.path.join(dice.choice(folders), dice.choice(_NAMES) + b"%d" % number)
        kind = dice.choice(["folder", "file", "file", "sparse", "hard", "soft", "fifo", "whiteout"])
        if kind == "folder" and len(path) < 1500:
            os.mkdir(path)
            folders.append(path)
        elif kind == "hard" and files:
            os.link(dice.choice(files), path, follow_symlinks=False)
            continue
        elif kind == "soft":
            os.symlink(dice.choice([b"/no/where", b"../" * 40, *_NAMES, b"x/" * 400]), path)
        elif kind in ("fifo", "whiteout"):
            os.mknod(path, stat.S_IFCHR if kind == "whiteout" and whiteouts else stat.S_IFIFO)
        else:
            with open(path, "wb") as file:
                for _ in range(dice.randrange(4)):
                    file.seek(dice.randrange(2**34) if kind == "sparse" else file.tell())
                    file.write(dice.randbytes(dice.choice([1, 4096, 70_000])))
                file.truncate(file.tell() + dice.choice([0, 0, 2**24]) * (kind == "sparse"))
            files.append(path)
        made.append(path)
    for path in reversed(made):
        _dress(path, dice)


def _dress(path, dice):
    mode = os.lstat(path).st_mode
    os.lchown(path, dice.choice(_IDS), dice.choice(_IDS))
    if not stat.S_ISLNK(mode):
        os.chmod(path, dice.choice([0, 0o600, 0o640, 0o755, 0o4755, 0o2750, 0o1777]))
    attributes = {"system.posix_acl_access": acl(dice.choice(_IDS), dice.randrange(8))}
    attributes |= {"user.note": dice.randbytes(dice.choice([0, 9, 900])), "user.a=b%c": b"\n"}
    if stat.S_ISDIR(mode):
        attributes["system.posix_acl_default"] = acl(dice.choice(_IDS))
    else:
        attributes["security.capability"] = _CAPABILITY
    for name, value in attributes.items():
        if (stat.S_ISDIR(mode) or stat.S_ISREG(mode)) and dice.random() < 0.35:
            os.setxattr(path, name, value)
    moment = dice.choice([0, dice.randrange(4 * 10**18)])
    os.utime(path, ns=(moment, moment), follow_symlinks=False)


def prune(root, seed):
    """Delete and change files that came with the image, and rename one of its folders."""
    dice, root = random.Random(seed), Path(root)
    for name in dice.sample(["cal", "dc", "ed", "factor", "rev", "shuf", "tac", "vi"], 4):
        (root / "bin" / name).unlink(missing_ok=True)
    os.link(root / "etc/passwd", root / f"etc/passwd-{seed}")
    (root / "etc/resolv.conf").write_text(f"nameserver 192.0.2.{seed}\n")
    with contextlib.suppress(FileNotFoundError):
        (root / "root").rename(root / "home")


def describe(root):
    """By path. Other filesystems are left out."""
    found, first_names, root = {}, {}, os.fsencode(root)
    mounted = {b"/" + each for each in b"proc sys dev run config-drive".split()}
    waiting = [b""]
    while waiting:
        name = waiting.pop()
        path, status = root + name or b"/", os.lstat(root + name or b"/")
        seen = {"mode": oct(status.st_mode), "owner": [status.st_uid, status.st_gid]}
        seen["time"] = status.st_mtime_ns if name else None
        with contextlib.suppress(PermissionError):
            names = sorted(os.listxattr(path, follow_symlinks=False))
            seen["attributes"] = {n: os.getxattr(path, n).hex() for n in names if _is_guests(n)}
            if stat.S_ISDIR(status.st_mode):
                inside = (name + b"/" + each for each in os.listdir(path))
                waiting += sorted(set(inside) - mounted)
            elif stat.S_ISLNK(status.st_mode):
                seen["target"] = repr(os.readlink(path))
            elif stat.S_ISREG(status.st_mode):
                seen["same as"] = first_names.setdefault(status.st_ino, repr(name))
                seen["is sparse"] = status.st_blocks * 512 < status.st_size - 2**20
                seen["content"] = (status.st_size, _digest(path))
        found[repr(name)] = seen
    return json.loads(json.dumps(found))


def _is_guests(attribute):
    """Only the host's root sees the others."""
    return not attribute.startswith("trusted.")


def _digest(path):
    """Of the blocks that are not all zeros, with their places."""
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file, contextlib.suppress(OSError):
        while block := os.pread(file.fileno(), 4096, at := file.seek(file.tell(), os.SEEK_DATA)):
            if block.strip(b"\0"):
                digest.update(b"%d " % at + block)
            file.seek(at + len(block))
    return digest.hexdigest()


def differences(before, after):
    names = before.keys() | after.keys()
    return {n: (before.get(n), after.get(n)) for n in names if before.get(n) != after.get(n)}


def of_server(cloud, server, *words):
    process = f"/run/nova-nested-agent/servers/{server.id}/process"
    command = (sys.executable, __file__, process, *(words or ["describe"]))
    return json.loads(cloud.on(cloud.machine_of(server), *command))


if __name__ == "__main__":
    pid = Path(sys.argv[1]).read_text().split()[0]
    os.chdir(f"/proc/{pid}/root")
    if ctypes.CDLL(None).setns(os.open(f"/proc/{pid}/ns/user", os.O_RDONLY), 0):
        sys.exit("Cannot enter the container.")
    os.setgid(0)
    os.setuid(0)
    os.chroot(".")
    if sys.argv[2] == "grow":
        grow("/", *map(int, sys.argv[3:]))
        prune("/", int(sys.argv[3]))
    print(json.dumps(describe("")))
