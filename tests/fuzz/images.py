"""Whatever an image holds, it is refused with a reason or unpacks inside its own file.

The input is judged as a disk. It also spells an archive of links and climbing paths, all aimed at
a scratch folder, which the agent's real unpacker gets. That needs root.
"""

import contextlib
import io
import sys
import tarfile
import tempfile
from pathlib import Path

import atheris

from nova_nested.common.exceptions import Unusable

with atheris.instrument_imports(include=["nova_nested", "oslo_utils.imageutils"]):
    from nova_nested.agent.container import unpacking
    from nova_nested.agent.errors import AgentError
    from nova_nested.agent.state import space
    from nova_nested.sandbox import images

KINDS = [tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE]
SEEDS = [b"QFI\xfb\0\0\0\3", b"KDMV\1\0\0\0", b"vhdxfile", b"conectix", b"LUKS\xba\xbe\0\1"]


def check_disk(data):
    for declared in ("raw", "qcow2"):
        with contextlib.suppress(Unusable):
            images.check(io.BytesIO(data.ljust(1024, b"\0")), declared)


def check_archive(data):
    choices = atheris.FuzzedDataProvider(data)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (outside := scratch / "outside").mkdir()
        (outside / "a").write_text("kept")
        before = outside.stat().st_ctime_ns, (outside / "a").stat().st_ctime_ns
        starts = ["a", "b", ".", str(outside), "../../../outside"]

        def path():
            steps = choices.ConsumeIntListInRange(choices.ConsumeIntInRange(0, 2), 0, 2)
            return "/".join([choices.PickValueInList(starts), *("ab."[step] for step in steps)])

        with tarfile.open(scratch / "archive", "w") as archive:
            for _ in range(choices.ConsumeIntInRange(1, 8)):
                member = tarfile.TarInfo(path())
                member.type, member.linkname = choices.PickValueInList(KINDS), path()
                archive.addfile(member)
        with contextlib.suppress(AgentError):
            free = space.FreeSpace(scratch, reserve=0)
            unpacking.unpack(scratch / "archive", scratch / "image", 1, scratch / "stage", free)
        assert (outside.stat().st_ctime_ns, (outside / "a").stat().st_ctime_ns) == before


if __name__ == "__main__":
    target = {"disk": check_disk, "archive": check_archive}[sys.argv.pop(1)]
    corpus = Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS):
        (corpus / f"seed-{number}").write_bytes(seed.ljust(600, b"\0"))
    atheris.Setup(sys.argv, target)
    atheris.Fuzz()
