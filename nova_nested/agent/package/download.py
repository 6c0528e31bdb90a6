"""Fetching the agent's package from the gateway that the host has joined."""

import contextlib
import hashlib
import http.client
import platform
import shutil
import time
import urllib.parse
from collections.abc import Iterator
from typing import IO

import msgspec

from nova_nested.agent.errors import AgentError
from nova_nested.agent.link import identity, proxy
from nova_nested.protocol import dialing, packages

_STALL_SECONDS = 60
_MOST_INDEX_BYTES = 64 * 1024
_CHUNK_BYTES = 256 * 1024
# The gateway serves only so many downloads at once.
_PAUSES_WHILE_BUSY = (10,) * 12


def newest(who: identity.Identity) -> packages.Package:
    """The package that the cloud offers for this machine."""
    with _get(who, packages.INDEX) as answer:
        index = answer.read(_MOST_INDEX_BYTES)
    try:
        listed = msgspec.json.decode(index, type=list[packages.Package])
    except msgspec.DecodeError as error:
        raise AgentError(
            f"The cloud's list of packages is damaged: {error}. Tell its operator."
        ) from None
    for each in listed:
        if each.architecture == platform.machine():
            return each
    raise AgentError(f"The cloud has no agent for {platform.machine()}. Ask its operator for one.")


def fetch(who: identity.Identity, package: packages.Package, file: IO[bytes]) -> None:
    """Write the archive to a file, and check it against the package's digest."""
    digest, left = hashlib.sha256(), package.size
    if shutil.disk_usage(file.name).free < package.size:
        raise AgentError("The disk has no room for the agent's package. Make room in /opt.")
    with _get(who, package.file) as answer:
        while chunk := answer.read(min(left, _CHUNK_BYTES)):
            digest.update(chunk)
            left -= file.write(chunk)
    if digest.hexdigest() != package.sha256:
        raise AgentError(
            f"{package.file} arrived incomplete or changed, so nothing of it was installed. "
            "Try again. If that fails too, tell the cloud's operator."
        )
    file.seek(0)


@contextlib.contextmanager
def _get(who: identity.Identity, name: str) -> Iterator[http.client.HTTPResponse]:
    try:
        for pause in (*_PAUSES_WHILE_BUSY, None):
            with contextlib.closing(_connect(who)) as gateway:
                gateway.request("GET", f"{packages.PATH}/{urllib.parse.quote(name)}")
                with gateway.getresponse() as answer:
                    if answer.status == http.HTTPStatus.OK:
                        yield answer
                        return
            if answer.status != http.HTTPStatus.SERVICE_UNAVAILABLE or pause is None:
                raise AgentError(
                    f"The gateway does not serve {name} ({answer.status} {answer.reason}). "
                    "Ask the cloud's operator to build the agent, and to copy it to the gateways."
                )
            time.sleep(pause)
    except (OSError, http.client.HTTPException) as error:
        raise AgentError(
            f"Cannot download {name} from {who.gateway_url}: {error}. Try again."
        ) from None


def _connect(who: identity.Identity) -> http.client.HTTPConnection:
    assert who.credentials
    name, port = dialing.address_of(who.gateway_url)
    tls = identity.tls_context(who.credentials.authorities)
    gateway = http.client.HTTPConnection(name, port)
    plain = proxy.connect(who.gateway_url, proxy.of(who))
    gateway.sock = tls.wrap_socket(plain, server_hostname=name)
    gateway.sock.settimeout(_STALL_SECONDS)
    return gateway
