"""Grants: rights to a stream that last until they are revoked.

A worker writes them as files beside its socket, and its gateway reads them there. So a volume or a
tunnel is dialled again with no worker, database or broker. A file is named by its ticket's secret.
"""

import contextlib
import fcntl
import os
import secrets
import shutil
import socket
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Self

import msgspec

from nova_nested.common import files, pki
from nova_nested.protocol import messages

_SUFFIX, _GATEWAYS = ".grant", "gateways.json"
# The folder's own mode says whether the gateway's group gets that far.
_FILE_MODE, _SOCKET_MODE = 0o640, 0o660


class Grant(msgspec.Struct, frozen=True, kw_only=True):
    """Who may open a stream, and what the gateway joins it to."""

    host_id: str
    # None for a tunnel service, which has no certificate and is known by the secret alone.
    key_fingerprint: str | None
    # The stream is joined to that of the other grant with this name. With none, it is joined to
    # the socket from `GrantFolder.listen`.
    meeting: str | None = None

    def admits(self, certificate: pki.HostCertificate | None) -> bool:
        if certificate is None:
            return self.key_fingerprint is None
        shown = (certificate.host_id, pki.key_fingerprint(certificate.key))
        return shown == (self.host_id, self.key_fingerprint)


class Gateways(msgspec.Struct, frozen=True):
    """Where the gateway of each worker is, as this machine's worker last read it."""

    own_worker_id: str = ""
    # As HOST:PORT. A worker that is down is among them, since its gateway may serve on.
    addresses: dict[str, str] = {}


def new_secret() -> bytes:
    return secrets.token_bytes(messages.SECRET_BYTES)


class GrantFolder:
    """The grants of one worker and its gateway."""

    def __init__(self, compute_socket: str | Path) -> None:
        self._folder = Path(f"{compute_socket}.grants")

    def prepare(self, group: str | None) -> Self:
        """Make the folder, for the worker. What it holds from before a restart stays."""
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        if group:
            shutil.chown(self._folder, group=group)
        self._folder.chmod(0o2750 if group else 0o700)
        return self

    def issue(self, grant: Grant, secret: bytes | None = None) -> bytes:
        """Return the secret, for a ticket whose home is this worker."""
        secret = secret or new_secret()
        files.write_atomically(self._file(secret), msgspec.json.encode(grant), _FILE_MODE)
        return secret

    def revoke(self, secret: bytes) -> None:
        """No stream opens on it from now on. The gateway ends an open one within a second."""
        self._file(secret).unlink(missing_ok=True)
        (self._folder / _socket_name(secret)).unlink(missing_ok=True)

    def all(self) -> dict[bytes, Grant]:
        found = {}
        for file in self._folder.glob(f"*{_SUFFIX}"):
            with contextlib.suppress(FileNotFoundError):
                found[bytes.fromhex(file.stem)] = msgspec.json.decode(file.read_bytes(), type=Grant)
        return found

    def get(self, secret: bytes) -> Grant | None:
        if found := self.open(secret):
            found[1].close()
        return found[0] if found else None

    def open(self, secret: bytes) -> tuple[Grant, IO[bytes]] | None:
        """A grant and its open file, for `mark_carried` and `is_revoked`. The caller closes it."""
        try:
            file = self._file(secret).open("rb")
        except FileNotFoundError:
            return None
        return msgspec.json.decode(file.read(), type=Grant), file

    def is_carried(self, secret: bytes) -> bool:
        """Whether the gateway has a stream on the grant, which for a meeting has been joined."""
        try:
            with self._file(secret).open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def listen(self, secret: bytes) -> socket.socket:
        """The socket that the streams of a grant without a meeting lead to."""
        listening = socket.socket(socket.AF_UNIX)
        with self._socket_path(secret) as path:
            listening.bind(str(path))
            path.chmod(_SOCKET_MODE)
        listening.listen()
        return listening

    def connect(self, secret: bytes, seconds: float) -> socket.socket:
        with contextlib.ExitStack() as unless_open, self._socket_path(secret) as path:
            client = unless_open.enter_context(socket.socket(socket.AF_UNIX))
            client.settimeout(seconds)
            client.connect(str(path))
            unless_open.pop_all()
        return client

    def gateways(self) -> Gateways:
        try:
            return msgspec.json.decode((self._folder / _GATEWAYS).read_bytes(), type=Gateways)
        except FileNotFoundError:
            return Gateways()

    def note_gateways(self, own_worker_id: str, addresses: Mapping[str, str]) -> None:
        if (known := Gateways(own_worker_id, dict(addresses))) != self.gateways():
            files.write_atomically(self._folder / _GATEWAYS, msgspec.json.encode(known), _FILE_MODE)

    def _file(self, secret: bytes) -> Path:
        return self._folder / f"{secret.hex()}{_SUFFIX}"

    @contextlib.contextmanager
    def _socket_path(self, secret: bytes) -> Iterator[Path]:
        """A path within the 108 bytes that a socket's address may have."""
        folder = os.open(self._folder, os.O_PATH)
        try:
            yield Path(f"/proc/self/fd/{folder}", _socket_name(secret))
        finally:
            os.close(folder)


def mark_carried(file: IO[bytes]) -> None:
    """Have `is_carried` say yes, until the file is closed or this process ends."""
    fcntl.flock(file, fcntl.LOCK_SH)


def is_revoked(file: IO[bytes]) -> bool:
    return not os.fstat(file.fileno()).st_nlink


def _socket_name(secret: bytes) -> str:
    return f"{secret.hex()}.sock"
