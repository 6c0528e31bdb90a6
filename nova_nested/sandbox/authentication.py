"""Whether a certificate that the gateway has verified still stands for a host."""

from nova_nested.common import pki
from nova_nested.common.exceptions import LinkRefused
from nova_nested.db import records
from nova_nested.protocol import wire


def refusal(host: records.Host | None, certificate: pki.HostCertificate) -> LinkRefused | None:
    return refusal_of_key(host, pki.key_fingerprint(certificate.key))


def refusal_of_key(host: records.Host | None, fingerprint: str | None) -> LinkRefused | None:
    if host is None or host.phase is not records.Phase.DELEGATED or host.parent_is_gone:
        return LinkRefused(wire.Close.NOT_DELEGATED, "this host is no longer delegated")
    if host.key_fingerprint != fingerprint:
        return LinkRefused(wire.Close.NOT_DELEGATED, "another key has joined as this host")
    if host.quarantine:
        return LinkRefused(wire.Close.QUARANTINED, "this host is in quarantine")
    return None
