"""The busybox container image, from the machine's static busybox."""

import io
import shutil
import tarfile
from pathlib import Path

from nova_nested.lab import layout, programs
from nova_nested.lab.layout import Lab


def build(lab: Lab) -> Path:
    busybox = shutil.which("busybox", path=lab.environment()["PATH"])
    if busybox is None:
        raise programs.missing("busybox")
    image = lab.run / "busybox.tar.gz"
    with tarfile.open(image, "w:gz", compresslevel=1) as archive:

        def add(name: str, kind: bytes, mode: int, content: bytes = b"", link: str = "") -> None:
            member = tarfile.TarInfo(name)
            member.type, member.mode, member.linkname, member.size = kind, mode, link, len(content)
            archive.addfile(member, io.BytesIO(content))

        for folder in ("bin", "sbin", "etc", "root"):
            add(folder, tarfile.DIRTYPE, 0o755)
        add("tmp", tarfile.DIRTYPE, 0o1777)
        add("bin/busybox", tarfile.REGTYPE, 0o755, Path(busybox).read_bytes())
        for applet in set(programs.run(lab, busybox, "--list").split()) - {"busybox", "init"}:
            add(f"bin/{applet}", tarfile.SYMTYPE, 0o777, link="busybox")
        add(
            "sbin/init",
            tarfile.REGTYPE,
            0o755,
            (layout.GUEST_FILES / "container-init").read_bytes(),
        )
        add("etc/passwd", tarfile.REGTYPE, 0o644, b"root:x:0:0:root:/root:/bin/sh\n")
    return image
