"""Hosts with real keys and certificates, for tests of direct connections on loopback."""

import secrets

from nova_nested.agent.link import identity
from nova_nested.common import pki
from nova_nested.protocol.peers import Peer
from tests.unit import samples

TRUST = pki.Trust((pki.Authority.create(),))


class Machine:
    """A host that has joined."""

    def __init__(self, number, trust=TRUST, lifetime=3600):
        self.id, key = samples.an_id(number), pki.new_key()
        self.fingerprint = pki.key_fingerprint(key.public_key())
        self.who = identity.Identity(
            host_id=self.id,
            gateway_url="wss://127.0.0.1:1",
            token_digest="",
            key=pki.key_pem(key),
            credentials=trust.credentials(self.id, key.public_key(), lifetime),
        )

    def as_peer(self, secret, addresses=("127.0.0.1",)):
        return Peer(self.id, self.fingerprint, addresses, secret)


def secret():
    return secrets.token_bytes(32)
