"""The authority that vouches for the gateway and the hosts."""

import dataclasses
import datetime
import functools
import hashlib
import hmac
import ipaddress
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from nova_nested.common.exceptions import BadSigningRequest, ConfigError
from nova_nested.protocol import messages

_AUTHORITY_LIFETIME = datetime.timedelta(days=3650)
_GATEWAY_LIFETIME = datetime.timedelta(days=825)
# Hosts keep their own time.
_CLOCK_SKEW = datetime.timedelta(hours=1)
_REMEDY = "Run 'nova-nested-manage pki init', or correct the [pki] options."


@dataclasses.dataclass(frozen=True)
class HostCertificate:
    """What a certificate that the gateway has verified says."""

    host_id: str
    key: ec.EllipticCurvePublicKey
    expires_at: float

    @classmethod
    def from_der(cls, der: bytes) -> Self:
        certificate = x509.load_der_x509_certificate(der)
        key = certificate.public_key()
        if not isinstance(key, ec.EllipticCurvePublicKey):
            raise ValueError("not a host's certificate")
        (name,) = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
        return cls(str(name.value), key, certificate.not_valid_after_utc.timestamp())


@dataclasses.dataclass(frozen=True)
class Authority:
    """A certificate authority, with its key."""

    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def create(cls) -> Self:
        key = new_key()
        name = _name(f"nova-nested authority {key_fingerprint(key.public_key())[:16]}")
        builder = (
            _builder(name, key.public_key(), _AUTHORITY_LIFETIME, is_authority=True)
            .issuer_name(name)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        )
        return cls(builder.sign(key, hashes.SHA256()), key)

    def certify_host(
        self, host_id: str, key: ec.EllipticCurvePublicKey, lifetime: int
    ) -> x509.Certificate:
        builder = _builder(_name(host_id), key, datetime.timedelta(seconds=lifetime))
        return self._sign(builder, ExtendedKeyUsageOID.CLIENT_AUTH)

    def certify_gateway(
        self, addresses: Sequence[str], key: ec.EllipticCurvePublicKey
    ) -> x509.Certificate:
        builder = _builder(_name("nova-nested gateway"), key, _GATEWAY_LIFETIME).add_extension(
            x509.SubjectAlternativeName(map(_alternative_name, addresses)), False
        )
        return self._sign(builder, ExtendedKeyUsageOID.SERVER_AUTH)

    def _sign(
        self, builder: x509.CertificateBuilder, usage: x509.ObjectIdentifier
    ) -> x509.Certificate:
        issuer_key = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        return (
            builder.issuer_name(self.certificate.subject)
            .add_extension(x509.ExtendedKeyUsage([usage]), True)
            .add_extension(issuer_key, False)
            .sign(self.key, hashes.SHA256())
        )


@dataclasses.dataclass(frozen=True)
class Trust:
    """The authorities in force, oldest first: one, or two during a rotation.

    The newest signs for hosts. The oldest signs for the gateway, since every host knows it.
    """

    authorities: tuple[Authority, ...]

    @classmethod
    def load(cls, certificate_file: str, key_file: str) -> Self:
        certificates = read_certificates(certificate_file)
        try:
            blocks = re.findall(rb"-----BEGIN.*?-----END[^\n]*", Path(key_file).read_bytes(), re.S)
            keys = [serialization.load_pem_private_key(block, None) for block in blocks]
        except (OSError, ValueError, TypeError) as error:
            raise ConfigError(f"Cannot read the authority's key: {error}. {_REMEDY}") from None
        authorities = tuple(
            Authority(certificate, key)
            for certificate in certificates
            for key in keys
            if isinstance(key, ec.EllipticCurvePrivateKey)
            and key.public_key() == certificate.public_key()
        )
        if len(authorities) != len(certificates):
            raise ConfigError(f"{key_file} lacks a key of {certificate_file}. {_REMEDY}")
        return cls(authorities)

    @functools.cached_property
    def certificates_pem(self) -> str:
        return "".join(certificate_pem(each.certificate) for each in self.authorities)

    @property
    def keys_pem(self) -> str:
        return "".join(key_pem(each.key) for each in self.authorities)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.certificates_pem.encode()).hexdigest()

    @functools.cached_property
    def peer_secret(self) -> bytes:
        """The secret from which each pair of hosts' is derived. A rotation's end changes it."""
        return hmac.digest(key_pem(self.authorities[0].key).encode(), b"peers", "sha256")

    def credentials(
        self, host_id: str, key: ec.EllipticCurvePublicKey, lifetime: int
    ) -> messages.Credentials:
        certificate = self.authorities[-1].certify_host(host_id, key, lifetime)
        return messages.Credentials(
            certificate=certificate_pem(certificate),
            authorities=self.certificates_pem,
            expires_at=int(certificate.not_valid_after_utc.timestamp()),
        )


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def read_certificates(path: str) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(Path(path).read_bytes())
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot read the authority's certificate: {error}. {_REMEDY}") from None


def requested_key(signing_request: str) -> ec.EllipticCurvePublicKey:
    """The key whose possession a request proves. Nothing else in the request is used."""
    try:
        request = x509.load_pem_x509_csr(signing_request.encode())
        key = request.public_key()
        is_p256 = isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1)
        if isinstance(key, ec.EllipticCurvePublicKey) and is_p256 and request.is_signature_valid:
            return key
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        pass
    raise BadSigningRequest("expected a signing request for a P-256 key")


def fingerprint(certificate: x509.Certificate) -> bytes:
    return certificate.fingerprint(hashes.SHA256())


def key_fingerprint(key: ec.EllipticCurvePublicKey) -> str:
    der = key.public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    return hashlib.sha256(der).hexdigest()


def has_key(der: bytes, pinned: str) -> bool:
    """Whether a certificate, which anyone may have made, is for the key with this fingerprint."""
    try:
        key = x509.load_der_x509_certificate(der).public_key()
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        return False
    return isinstance(key, ec.EllipticCurvePublicKey) and key_fingerprint(key) == pinned


def certificate_pem(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(serialization.Encoding.PEM).decode()


def key_pem(key: ec.EllipticCurvePrivateKey) -> str:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _alternative_name(address: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(address))
    except ValueError:
        return x509.DNSName(address)


def _builder(
    subject: x509.Name,
    key: ec.EllipticCurvePublicKey,
    lifetime: datetime.timedelta,
    is_authority: bool = False,
) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.UTC)
    usage = x509.KeyUsage(
        digital_signature=not is_authority,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + lifetime)
        .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), True)
        .add_extension(usage, True)
    )
