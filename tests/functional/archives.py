"""Container images for tests, made by adding to the lab's busybox."""

import gzip
import io
import re
import subprocess
import tarfile
from pathlib import Path

from nova_nested.lab import cache

# Makes `root` the image `oci:it`, and that the archive `image`. Arguments: those of umoci config.
_LAYERED = """
    layered() {
        umoci init --layout oci; umoci new --image oci:it; umoci insert --image oci:it root /
        umoci config --image oci:it "$@"
        skopeo --insecure-policy copy -q oci:oci:it oci-archive:image
    }
"""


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


def built(cloud, folder, script):
    """What a script leaves as `image`. It finds busybox in `root`, and the function `layered`."""
    folder.mkdir(exist_ok=True)
    start = f"mkdir root; tar -xf {cloud.lab.run}/busybox.tar.gz -C root\n{_LAYERED}"
    subprocess.run(["sh", "-ec", f"{start}\n{script}"], cwd=folder, check=True)
    return folder / "image"


def debian(cloud, name, packages, *hooks):
    """A root filesystem of Debian's packages. Each hook is a script, whose $1 is that root."""
    command = ["mmdebstrap", "--quiet", "--variant=apt", "--format=tar", f"--include={packages}"]
    command += [*(f"--customize-hook={each}" for each in hooks), "bookworm"]

    def make(lab, folder):
        outside = ("nsenter", f"--net={cloud.outer_network}", "env", "-u", "no_proxy")
        subprocess.run([*outside, *command, folder / "root.tar"], check=True)

    return cache.folder_of(cloud.lab, name, repr(command).encode(), make) / "root.tar"
