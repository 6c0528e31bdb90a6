"""The two runtimes, for tests that hold for both."""

import dataclasses

import pytest

# Counts boots on the server's own disk, in a file with an unusual owner.
COUNT_BOOTS = """
    echo x >>/boots; [ -e /owned ] || { touch /owned; chown 1234:567 /owned; }; sync
    echo "owner $(stat -c %u:%g /owned), boot $(wc -l </boots)"
"""
PUBLIC_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + "A" * 43
TICK = "i=0; while sleep 0.3; do i=$((i+1)); echo tick $i; done"


@dataclasses.dataclass(frozen=True)
class Kind:
    name: str
    image: str
    ram: int
    disk: int

    def start(self, make, zone, script, **fields):
        fields.setdefault("flavor", make.flavor(ram=self.ram, disk=self.disk))
        return make.running(zone, image=self.image, script=script, **fields)


CONTAINER, VM = Kind("container", "busybox", 64, 1), Kind("vm", "debian-vm", 256, 2)
both = pytest.mark.parametrize("kind", [CONTAINER, VM], ids=lambda kind: kind.name)
