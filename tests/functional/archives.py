"""Container images for tests, made by adding to the lab's busybox."""

import gzip
import io
import re
import subprocess
import tarfile
from pathlib import Path


def member(name, kind=tarfile.REGTYPE, content=b"", **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mode = kind, len(content), 0o755
    for field, value in fields.items():
        setattr(info, field, value)
    return info, io.BytesIO(content)


def busybox_with(cloud, file, *members):
    file.write_bytes(gzip.decompress((cloud.lab.run / "busybox.tar.gz").read_bytes()))
    with tarfile.open(file, "a") as archive:
        for info, content in members:
            archive.addfile(info, content)
    return file


def program(path):
    """One of this machine's, with its libraries."""
    libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", path], text=True))
    return [member(each[1:], content=Path(each).read_bytes()) for each in (path, *libraries)]
