"""What kind of server an image makes."""

import dataclasses
from typing import Any, Self

# The hypervisor type and VM mode that Nova's ImagePropertiesFilter knows each runtime by.
HYPERVISORS = {
    "container": (("lxc", "exe"), ("lxd", "exe"), ("docker", "exe")),
    "vm": (("qemu", "hvm"), ("kvm", "hvm")),
}
_PLURALS = {"container": "containers", "vm": "VMs"}


@dataclasses.dataclass(frozen=True, order=True)
class Workload:
    runtime: str
    # None where an image does not say, and so is taken to suit any host.
    architecture: str | None

    @classmethod
    def of_image(cls, image: Any) -> Self:
        """Read Nova's ImageMeta, which is all that the scheduler knows of an image."""
        if image is None or "properties" not in image:
            return cls("vm", None)
        properties = image.properties
        hypervisor, mode = properties.get("img_hv_type"), properties.get("hw_vm_mode")
        is_container = mode == "exe" or (hypervisor, "exe") in HYPERVISORS["container"]
        return cls("container" if is_container else "vm", properties.get("hw_architecture"))

    def __str__(self) -> str:
        plural = _PLURALS.get(self.runtime, self.runtime)
        return f"{self.architecture} {plural}" if self.architecture else plural


def mismatch(wanted: Workload, offered: frozenset[Workload], where: str) -> str | None:
    """Why `where` cannot run the image, if it cannot."""
    for offer in offered:
        if offer.runtime == wanted.runtime and wanted.architecture in (None, offer.architecture):
            return None
    runs = " and ".join(map(str, sorted(offered))) or "nothing"
    return (
        f"The image is for {wanted}, but {where} runs {runs}. "
        "Use another image or zone; a container image needs hw_vm_mode=exe."
    )
