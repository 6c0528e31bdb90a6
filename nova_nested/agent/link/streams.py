"""Opening a stream to the gateway, with a ticket."""

import contextlib
import functools
import socket
import ssl
from collections.abc import Iterator, Sequence

from nova_nested.agent.errors import AgentError
from nova_nested.agent.link import identity, proxy
from nova_nested.protocol import dialing, messages


def dial(
    who: identity.Identity, ticket: messages.Ticket, options: Sequence[proxy.Option] = ()
) -> socket.socket:
    tls = _tls(who)
    connect = functools.partial(proxy.connect, who.gateway_url, proxy.of(who), options)
    try:
        return dialing.dial(who.gateway_url, tls, ticket.home, ticket.secret, connect)
    except ConnectionError as error:
        raise AgentError(f"Cannot open a stream to the gateway ({error}). Try again.") from None


def dial_once(
    who: identity.Identity, ticket: messages.Ticket, options: Sequence[proxy.Option] = ()
) -> socket.socket:
    """Make one try, for a relay that keeps its own pauses. Raises OSError or AgentError."""
    connect = functools.partial(proxy.connect, who.gateway_url, proxy.of(who), options)
    return dialing.dial_once(who.gateway_url, _tls(who), ticket.home, ticket.secret, connect)


@contextlib.contextmanager
def resumable(is_resumable: bool) -> Iterator[None]:
    """Tell a worker that can resume a transfer that a failure to open its stream is only a cut."""
    try:
        yield
    except AgentError as error:
        if is_resumable:
            error.cause = messages.Cause.TRANSFER_CUT
        raise


def _tls(who: identity.Identity) -> ssl.SSLContext:
    if who.credentials is None:
        raise AgentError("This host has not joined. Run its join command first.")
    return identity.tls_context(who.credentials.authorities, who.key + who.credentials.certificate)
