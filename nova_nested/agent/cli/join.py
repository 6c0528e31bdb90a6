"""Trading a join token for a certificate."""

import contextlib
import enum
import hashlib
import re
import ssl
from collections.abc import Iterator
from typing import cast

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.sync import client

from nova_nested.agent.config import Config
from nova_nested.agent.errors import AgentError
from nova_nested.agent.link import identity, proxy
from nova_nested.agent.state import stored
from nova_nested.common import pki
from nova_nested.protocol import messages, token, wire

_TIMEOUT = 30
_NEW_TOKEN = "Get a new one with 'openstack nested host token issue HOST'."
_REFUSALS = {
    messages.JoinProblem.USED: f"The join token has already been used. {_NEW_TOKEN}",
    messages.JoinProblem.EXPIRED: f"The join token has expired. {_NEW_TOKEN}",
    messages.JoinProblem.UNKNOWN: "The cloud does not know this join token: a newer one has "
    f"replaced it, or its host was reclaimed. {_NEW_TOKEN}",
}


class Outcome(enum.Enum):
    """What a join has done, as it is told to the user."""

    JOINED = "Joined"
    ALREADY_JOINED = "Already joined"
    CHANGED_PROXY = "Changed the proxy. Already joined"


def join(config: Config, invitation: token.JoinToken) -> Outcome:
    digest = token.digest(invitation.secret)
    current = None
    # Joining again is the remedy for an identity that is damaged.
    with contextlib.suppress(AgentError):
        current = identity.load(config)
    # sudo drops the variable, so its absence does not take a proxy away.
    through = proxy.from_environment(invitation.gateway_url)
    through = current.proxy if current and through is None else through
    if current and current.token_digest == digest:
        if through == current.proxy:
            return Outcome.ALREADY_JOINED
        _authority(invitation, through)
        stored.write(identity.joined_file(config), msgspec.structs.replace(current, proxy=through))
        return Outcome.CHANGED_PROXY
    if current and current.host_id != invitation.host_id:
        raise AgentError(
            f"This machine is already the host {current.host_id}. "
            "Reclaim that host, or run 'nova-nested-agent leave', and join again."
        )

    # The key is saved before it is offered, so a join whose answer is lost can be repeated.
    pending = stored.read(identity.pending_file(config), identity.Identity)
    if pending is None or pending.token_digest != digest:
        pending = identity.Identity(
            host_id=invitation.host_id,
            gateway_url=invitation.gateway_url,
            token_digest=digest,
            key=pki.key_pem(pki.new_key()),
        )
        stored.write(identity.pending_file(config), pending)

    request = messages.Join(invitation.host_id, invitation.secret, signing_request(pending.key))
    tls = identity.tls_context(_authority(invitation, through))
    with _connected(invitation.gateway_url, wire.JOIN_PATH, tls, through) as gateway:
        gateway.send(wire.encode(request))
        answer = wire.JOIN_ANSWERS.read(gateway.recv(_TIMEOUT))
    if isinstance(answer, messages.Credentials):
        joined = msgspec.structs.replace(pending, credentials=answer, proxy=through)
        stored.write(identity.joined_file(config), joined)
    identity.pending_file(config).unlink()
    if isinstance(answer, messages.JoinRefused):
        raise AgentError(_REFUSALS[answer.problem])
    return Outcome.JOINED


def _authority(invitation: token.JoinToken, through: str | None) -> str:
    """Fetch the authority from an unverified peer, and trust it only if the token names it."""
    anyone = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anyone.check_hostname = False
    anyone.verify_mode = ssl.CERT_NONE
    with _connected(invitation.gateway_url, wire.AUTHORITIES_PATH, anyone, through) as gateway:
        offered = str(gateway.recv(_TIMEOUT))
    for pem in re.findall(f"{ssl.PEM_HEADER}[^-]+{ssl.PEM_FOOTER}", offered):
        with contextlib.suppress(ValueError):
            der = ssl.PEM_cert_to_DER_cert(pem)
            if hashlib.sha256(der).digest() == invitation.authority_sha256:
                return ssl.DER_cert_to_PEM_cert(der)
    raise AgentError(
        f"{invitation.gateway_url} is not the gateway that the token is for, so the token was "
        "not sent. Check this machine's DNS and proxy."
    )


@contextlib.contextmanager
def _connected(
    url: str, path: str, tls: ssl.SSLContext, through: str | None
) -> Iterator[client.ClientConnection]:
    try:
        with client.connect(
            url.rstrip("/") + path,
            ssl=tls,
            sock=proxy.connect(url, through),
            subprotocols=wire.VERSIONS,
            compression=None,
            open_timeout=_TIMEOUT,
            max_size=2 * wire.MAX_JOIN_BYTES,
        ) as connection:
            yield cast(client.ClientConnection, connection)
    except ssl.SSLCertVerificationError as error:
        raise AgentError(
            f"Cannot trust the gateway at {url}: {error.verify_message}. "
            "Check this machine's clock, and that no proxy intercepts TLS."
        ) from None
    except (ConnectionClosed, wire.ProtocolError) as error:
        raise AgentError(
            f"The gateway at {url} gave no answer ({error}). Run the same command again."
        ) from None
    except (OSError, WebSocketException) as error:
        if through:
            raise AgentError(
                f"The proxy {proxy.shown(through)} does not lead to the gateway at {url}: "
                f"{error.__cause__ or error}. Check https_proxy and the proxy, and run this again."
            ) from None
        raise AgentError(
            f"Cannot reach the gateway at {url}: {error}. Check that this machine may connect "
            "out to it, and run the same command again."
        ) from None


def key_fingerprint(key_pem: str) -> str:
    """The key's fingerprint, as the API shows it on the host."""
    return pki.key_fingerprint(_private_key(key_pem).public_key())


def signing_request(key_pem: str) -> str:
    request = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
    signed = request.sign(_private_key(key_pem), hashes.SHA256())
    return signed.public_bytes(serialization.Encoding.PEM).decode()


def _private_key(key_pem: str) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(key_pem.encode(), None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise AgentError("The saved key is damaged. Run 'nova-nested-agent leave' and join again.")
    return key
