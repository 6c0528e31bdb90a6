"""The join token: where the gateway is, how to know it, and a secret for one host."""

import base64
import hashlib
import uuid
import zlib
from typing import Self

import msgspec

PREFIX = "nn1_"
MAX_LENGTH = 4096
_CHECKSUM_BYTES = 4
_Fields = tuple[str, bytes, bytes, bytes]


class MalformedToken(ValueError):
    """The text is not a whole join token."""


class JoinToken(msgspec.Struct, frozen=True):
    """The parts of a token, and its text."""

    gateway_url: str
    authority_sha256: bytes
    host_id: str
    secret: bytes

    def __repr__(self) -> str:
        return f"JoinToken(host_id={self.host_id!r})"

    def format(self) -> str:
        body = msgspec.msgpack.encode(
            (self.gateway_url, self.authority_sha256, uuid.UUID(self.host_id).bytes, self.secret)
        )
        return PREFIX + _to_text(body + _checksum(body))

    @classmethod
    def parse(cls, pasted: str) -> Self:
        # Editors add byte order marks, and terminals add line breaks and table borders.
        text = "".join(pasted.replace("\ufeff", " ").replace("|", " ").split()).strip("'\"")
        if not text.startswith(PREFIX) or len(pasted) > MAX_LENGTH:
            raise MalformedToken(
                f"That is not a join token, which starts with {PREFIX} and has at most "
                f"{MAX_LENGTH} characters. Copy the join_token that "
                "'openstack nested host delegate' showed."
            )
        encoded = text.removeprefix(PREFIX)
        try:
            raw = base64.urlsafe_b64decode(encoded + "=" * (-len(encoded) % 4))
            body, checksum = raw[:-_CHECKSUM_BYTES], raw[-_CHECKSUM_BYTES:]
            if checksum != _checksum(body):
                raise ValueError("wrong checksum")
            url, authority, host_id, secret = msgspec.msgpack.decode(body, type=_Fields)
            return cls(url, authority, str(uuid.UUID(bytes=host_id)), secret)
        except (ValueError, msgspec.DecodeError):
            raise MalformedToken(
                "The join token is mistyped or cut short. Copy it again, whole."
            ) from None


def digest(secret: bytes) -> str:
    """What is stored in place of a secret. Secrets are random, so a plain hash serves."""
    return hashlib.sha256(secret).hexdigest()


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES)


def _to_text(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")
