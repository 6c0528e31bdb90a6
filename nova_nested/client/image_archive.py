"""The configuration of the one image in an OCI archive that skopeo has written."""

import hashlib
import io
import json
import tarfile
from pathlib import Path
from typing import Any

_INDEX = "index.json"


def configuration_of(archive: Path) -> Any:
    return _documents(archive)[2]


def replace_configuration(archive: Path, configuration: bytes) -> None:
    """Append the documents that change. Of two members with one name, readers take the last."""
    index, manifest, _ = _documents(archive)
    with tarfile.open(archive, "a") as layout:

        def add(name: str, content: bytes) -> None:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            layout.addfile(member, io.BytesIO(content))

        def add_blob(descriptor: dict[str, Any], content: bytes) -> None:
            descriptor["digest"] = f"sha256:{hashlib.sha256(content).hexdigest()}"
            descriptor["size"] = len(content)
            descriptor.pop("data", None)
            add(_name_of(descriptor), content)

        add_blob(manifest["config"], configuration)
        add_blob(index["manifests"][0], json.dumps(manifest).encode())
        add(_INDEX, json.dumps(index).encode())


def _documents(archive: Path) -> tuple[Any, Any, Any]:
    """The index, the manifest and the configuration."""
    with tarfile.open(archive) as layout:

        def read(name: str) -> Any:
            return json.load(layout.extractfile(name))  # type: ignore[arg-type]

        index = read(_INDEX)
        manifest = read(_name_of(index["manifests"][0]))
        return index, manifest, read(_name_of(manifest["config"]))


def _name_of(descriptor: dict[str, Any]) -> str:
    return f"blobs/{descriptor['digest'].replace(':', '/')}"
