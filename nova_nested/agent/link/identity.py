"""Who this host is to the gateway."""

import os
import ssl
from pathlib import Path

from nova_nested.agent.config import Config
from nova_nested.agent.state import stored
from nova_nested.common import syscalls
from nova_nested.protocol import messages


class Identity(stored.Stored, frozen=True, kw_only=True):
    """A host's key and certificate, and the address of its gateway."""

    host_id: str
    gateway_url: str
    token_digest: str
    key: str
    # None from the making of the key until the gateway's answer is in.
    credentials: messages.Credentials | None = None
    # Empty for none. It is kept here since it may hold a password.
    proxy: str | None = None


def joined_file(config: Config) -> Path:
    return config.state_dir / "identity.json"


def pending_file(config: Config) -> Path:
    return config.state_dir / "joining.json"


def load(config: Config) -> Identity | None:
    return stored.read(joined_file(config), Identity)


def forget(config: Config) -> None:
    pending_file(config).unlink(missing_ok=True)
    joined_file(config).unlink(missing_ok=True)


def tls_context(
    authorities: str, key_and_certificate: str | None = None, is_server: bool = False
) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_verify_locations(cadata=authorities)
    if key_and_certificate:
        # The ssl module takes keys only by path.
        with os.fdopen(syscalls.memfd_create("identity"), "w") as file:
            file.write(key_and_certificate)
            file.flush()
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context
