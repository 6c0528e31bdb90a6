"""Renewing a host's certificate over its link."""

import time

from nova_nested.common import pki
from nova_nested.compute.host.context import HostContext
from nova_nested.compute.worker.presence import Presence


class CertificateRenewer:
    """Renews at half of a certificate's life, and when the authorities change."""

    def __init__(self, host: HostContext, presence: Presence) -> None:
        self._host, self._presence, self._trust = host, presence, host.shared.trust
        self._lifetime: int = host.shared.conf.pki.certificate_lifetime
        self._expires_at = 0.0

    def note(self, certificate: pki.HostCertificate) -> None:
        """Note the certificate with which the host has connected."""
        self._expires_at = certificate.expires_at

    def seconds_until_due(self) -> float:
        return self._expires_at - self._lifetime / 2 - time.time()

    def renew_if_due(self, certificate: pki.HostCertificate) -> None:
        if self.seconds_until_due() <= 0 or self._host.record.trust_digest != self._trust.digest:
            credentials = self._trust.credentials(self._host.id, certificate.key, self._lifetime)
            self._host.link.tell(credentials)
            self._expires_at = credentials.expires_at
            self._presence.write(trust_digest=self._trust.digest)
