"""openstack nested image"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO, Any

from openstack import exceptions as sdk_errors
from osc_lib import exceptions
from osc_lib.cli import parseractions
from osc_lib.command import command

from nova_nested.client import image_archive
from nova_nested.client.commands import base
from nova_nested.common import workloads

_FIELDS = ("id", "name", "status", "size", "visibility")
_TRANSPORT = re.compile(
    r"(docker://|(containers-storage|dir|docker-(archive|daemon)|oci(-archive)?):)"
)
_STEPS = 10


class ImportImage(base.NestedCommand, command.ShowOne):
    """Copy a container image from a registry to Glance

    The command downloads the image to this machine with skopeo, and then uploads it. It needs room
    for the image in TMPDIR. For a private registry, run 'skopeo login' first.
    """

    EXAMPLES = ("image import docker://docker.io/library/postgres:17 postgres",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "source",
            metavar="<source>",
            help="The image to copy: docker://REFERENCE, or a local source in skopeo's form, "
            "such as oci-archive:FILE",
        )
        parser.add_argument("name", metavar="<name>", help="The new image's name in Glance")
        parser.add_argument(
            "--architecture",
            type=str.lower,
            choices=sorted(workloads.OCI_ARCHITECTURES),
            default="x86_64",
            help="The architecture to copy, if the source has several (default: x86_64)",
        )
        parser.add_argument(
            "--property",
            dest="properties",
            action=parseractions.KeyValueAction,
            default={},
            metavar="<key=value>",
            help="Set a property on the new image (may be repeated)",
        )
        parser.add_argument(
            "--no-tls-verify",
            action="store_true",
            help="Allow a registry that uses plain HTTP or an unknown certificate",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> base.Shown:
        source = parsed_args.source
        source = source if _TRANSPORT.match(source) else f"docker://{source}"
        with tempfile.TemporaryDirectory() as folder:
            _download(source, archive := Path(folder, "image.tar"), parsed_args)
            properties = {**_properties(archive), "nested_source": source, **parsed_args.properties}
            image = self._upload(parsed_args.name, archive, properties)
        return (*_FIELDS, *properties), [image[each] for each in (*_FIELDS, *properties)]

    def _upload(self, name: str, archive: Path, properties: dict[str, str]) -> Any:
        """Upload in two calls. The SDK's one would read twice, and skip a name that exists."""
        glance = self.app.client_manager.sdk_connection.image
        fields = {"name": name, "disk_format": "raw", "container_format": "bare", **properties}
        path = f"/images/{_answer(glance.post('/images', json=fields)).json()['id']}"
        try:
            with archive.open("rb") as file:
                data = _Progress(file, archive.stat().st_size, self.app.stderr)
                octets = {"Content-Type": "application/octet-stream"}
                _answer(glance.put(f"{path}/file", data=data, headers=octets))
        except BaseException:
            glance.delete(path)
            raise
        return _answer(glance.get(path)).json()


class _Progress:
    """A file that says how much of it has been read."""

    def __init__(self, file: IO[bytes], size: int, output: IO[str]) -> None:
        self._file, self._size, self._output = file, size, output
        self._told = -1

    def __len__(self) -> int:
        return self._size

    def read(self, count: int = -1) -> bytes:
        data = self._file.read(count)
        if (step := self._file.tell() * _STEPS // self._size) != self._told:
            self._told, share = step, step / _STEPS
            print(
                f"Uploading {self._size / 2**20:.1f} MiB to Glance: {share:.0%}", file=self._output
            )
        return data


def _answer(response: Any) -> Any:
    sdk_errors.raise_from_response(response)
    return response


def _download(source: str, archive: Path, parsed: argparse.Namespace) -> None:
    if not shutil.which("skopeo"):
        raise exceptions.CommandError(
            "Importing an image needs skopeo on this machine. Install the package skopeo."
        )
    architecture = workloads.OCI_ARCHITECTURES[parsed.architecture]
    platform = ("--override-os=linux", f"--override-arch={architecture}")
    skopeo = ("skopeo", *platform, "--tmpdir", str(archive.parent))

    def run(*arguments: str, output: IO[str] | int) -> bytes:
        done = subprocess.run([*skopeo, *arguments], stdout=output)
        if done.returncode:
            raise exceptions.CommandError(
                f"skopeo could not copy {source}, as it says above. Check the name, and for a "
                "private registry run 'skopeo login'. If the disk is full, set TMPDIR."
            )
        return done.stdout

    run(
        *("copy", "--retry-times=2", "--remove-signatures"),
        *["--src-tls-verify=false"] * parsed.no_tls_verify,
        *(source, f"oci-archive:{archive}"),
        # Its progress must not get into the result.
        output=sys.stderr,
    )
    original = run(
        *("inspect", "--retry-times=2", "--config", "--raw"),
        *["--tls-verify=false"] * parsed.no_tls_verify,
        source,
        output=subprocess.PIPE,
    )
    _keep_healthcheck(archive, original)


def _keep_healthcheck(archive: Path, original: bytes) -> None:
    """Put back the configuration of a Docker image, whose HEALTHCHECK and SHELL skopeo drops."""
    given, copied = json.loads(original or "{}"), image_archive.configuration_of(archive)
    if all(_setting(given, each) == _setting(copied, each) for each in ("Healthcheck", "Shell")):
        return
    if given.get("rootfs") != copied.get("rootfs"):
        raise exceptions.CommandError("The source has changed during the copy. Import it again.")
    image_archive.replace_configuration(archive, original)


def _setting(configuration: dict[str, Any], name: str) -> object:
    return (configuration.get("config") or {}).get(name)


def _properties(archive: Path) -> dict[str, str]:
    configuration = image_archive.configuration_of(archive)
    names = {oci: name for name, oci in workloads.OCI_ARCHITECTURES.items()}
    system, architecture = configuration.get("os"), configuration.get("architecture")
    if system != "linux" or architecture not in names:
        raise exceptions.CommandError(
            f"The source is for {system} on {architecture}, which no host runs. Use an image for "
            "Linux on your hosts' architecture."
        )
    return {"hw_vm_mode": "exe", "hw_architecture": names[architecture], "os_type": "linux"}
