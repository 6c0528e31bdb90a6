"""Opening a stream to the gateway, with a ticket."""

import socket

from nova_nested.agent import identity, proxy
from nova_nested.agent.errors import AgentError
from nova_nested.protocol import dialing, messages


def can_dial(who: identity.Identity) -> bool:
    """Directly, or through a plain HTTP proxy. Behind any other, the link carries everything."""
    through = proxy.of(who)
    return through is None or through.startswith("http://")


def dial_without_delay(who: identity.Identity, ticket: messages.Ticket) -> socket.socket:
    """For small requests that each wait for an answer."""
    stream = dial(who, ticket)
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return stream


def dial(who: identity.Identity, ticket: messages.Ticket) -> socket.socket:
    if who.credentials is None:
        raise AgentError("This host has not joined.")
    tls = identity.tls_context(who.credentials.authorities, who.key + who.credentials.certificate)
    try:
        return dialing.dial(who.gateway_url, tls, ticket.home, ticket.secret, proxy.of(who))
    except ConnectionError as error:
        raise AgentError(f"Cannot open a stream to the gateway ({error}). Try again.") from None
