"""What an unpacked archive holds: a root filesystem, an export of LXD or Incus, or layers."""

import json
import platform
import shutil
from pathlib import Path
from typing import Annotated, Any

import msgspec

from nova_nested.agent.container import launch
from nova_nested.agent.container.guest_files import GuestFiles
from nova_nested.agent.errors import UnusableImage
from nova_nested.common import workloads

DOCKER, OCI = "manifest.json", "oci-layout"
# The file that marks each kind of export, and where that has its root.
EXPORTS = {"metadata.yaml": "rootfs", "backup/index.yaml": "backup/container/rootfs"}
_INDEX = "index.json"
_FEW = msgspec.Meta(max_length=launch.MOST_VOLUMES)


class _Platform(msgspec.Struct):
    architecture: str


class _Manifest(msgspec.Struct):
    digest: str
    platform: _Platform | None = None


class _Settings(msgspec.Struct, rename="pascal"):
    env: tuple[str, ...] | None = None
    entrypoint: tuple[str, ...] | None = None
    stop_signal: str | None = None
    volumes: Annotated[dict[launch.Folder, Any], _FEW] | None = None


class _Image(msgspec.Struct):
    config: _Settings | None = None


class _Bundle(msgspec.Struct):
    process: launch.Launch


def kind_of_layers(top: Path) -> str | None:
    """DOCKER or OCI. A newer `docker save` is both."""
    return next((each for each in (DOCKER, OCI) if _is_marked(top, each)), None)


def lift_exported_root(top: Path) -> None:
    """Make an export's root the top, and drop the rest."""
    for mark, inner in EXPORTS.items():
        is_folder = GuestFiles(top).is_plain_folder(inner)
        if is_folder and _is_marked(top, mark):
            rest = top.rename(top.with_name("export"))
            (rest / inner).rename(top)
            shutil.rmtree(rest)
            return


def keep_own_platform(top: Path) -> None:
    """skopeo chooses within a nested index, but refuses a top one with several entries."""
    own = workloads.OCI_ARCHITECTURES.get(platform.machine())
    try:
        index: dict[str, Any] = msgspec.json.decode(GuestFiles(top).read(_INDEX), type=dict)
        listed = msgspec.convert(index.get("manifests"), list[_Manifest])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UnusableImage(
            f"its {_INDEX} does not parse ({error}). Save the image to an archive again."
        ) from None
    if len(listed) < 2:
        return
    offered = [each.platform.architecture if each.platform else own for each in listed]
    # An image with several tags is listed once for each.
    fitting = {each.digest: at for at, each in enumerate(listed) if offered[at] == own}
    if not fitting:
        others = " and ".join(sorted(set(map(str, offered)) - {"unknown"}))
        raise UnusableImage(
            f"it is for {others}, and the host is {own}. Upload the image for {own}."
        )
    if len(fitting) > 1:
        raise UnusableImage(f"it holds {len(fitting)} images. Upload an archive of a single image.")
    index["manifests"] = [index["manifests"][at] for at in fitting.values()]
    (top / _INDEX).unlink()
    (top / _INDEX).write_text(json.dumps(index))


def first_process(image_configuration: str, runtime_configuration: bytes) -> launch.Launch:
    """umoci has looked up the user, but has merged the entrypoint and added to the environment."""
    try:
        settings = msgspec.json.decode(image_configuration, type=_Image).config or _Settings()
    except msgspec.DecodeError as error:
        raise UnusableImage(
            f"its configuration does not parse ({error}). Build it again."
        ) from None
    return msgspec.structs.replace(
        msgspec.json.decode(runtime_configuration, type=_Bundle).process,
        env=settings.env or (),
        entrypoint=settings.entrypoint or (),
        volumes=tuple(settings.volumes or ()),
        stop_signal=launch.signal_named(settings.stop_signal) if settings.stop_signal else None,
    )


def _is_marked(top: Path, mark: str) -> bool:
    """Whether the folder has a layout's mark. A root filesystem may have a file of that name."""
    names = {each.name for each in top.iterdir()}
    return bool(GuestFiles(top).find(mark)) and names.isdisjoint(("bin", "sbin", "usr", "etc"))
