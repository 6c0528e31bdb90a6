"""Archives of a layered image, as `docker save` and BuildKit write them."""

import hashlib
import io
import json
import tarfile

_OCI = "application/vnd.oci.image"


def write(file, kind, layer, **settings):
    """`layer` is a tar file's content, and `settings` the image's `config`."""
    members = {}

    def blob(content, media_type):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = hashlib.sha256(content).hexdigest()
        members[f"blobs/sha256/{digest}"] = content
        return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(content)}

    only = blob(layer, f"{_OCI}.layer.v1.tar")
    rootfs = {"type": "layers", "diff_ids": [only["digest"]]}
    whole = {"architecture": "amd64", "os": "linux", "config": settings, "rootfs": rootfs}
    config = blob(whole, f"{_OCI}.config.v1+json")
    if kind == "docker":
        layer_name, config_name = members
        documents = {"manifest.json": [{"Config": config_name, "Layers": [layer_name]}]}
    else:
        manifest = {"schemaVersion": 2, "config": config, "layers": [only]}
        index = {"schemaVersion": 2, "manifests": [blob(manifest, f"{_OCI}.manifest.v1+json")]}
        documents = {"index.json": index, "oci-layout": {"imageLayoutVersion": "1.0.0"}}
    members |= {name: json.dumps(each).encode() for name, each in documents.items()}
    with tarfile.open(file, "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file
