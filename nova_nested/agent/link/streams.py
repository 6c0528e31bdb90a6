"""Opening a stream to the gateway, with a ticket."""

import functools
import socket
from collections.abc import Sequence

from nova_nested.agent.errors import AgentError
from nova_nested.agent.link import identity, proxy
from nova_nested.protocol import dialing, messages


def dial(
    who: identity.Identity, ticket: messages.Ticket, options: Sequence[proxy.Option] = ()
) -> socket.socket:
    if who.credentials is None:
        raise AgentError("This host has not joined.")
    tls = identity.tls_context(who.credentials.authorities, who.key + who.credentials.certificate)
    connect = functools.partial(proxy.connect, who.gateway_url, proxy.of(who), options)
    try:
        return dialing.dial(who.gateway_url, tls, ticket.home, ticket.secret, connect)
    except ConnectionError as error:
        raise AgentError(f"Cannot open a stream to the gateway ({error}). Try again.") from None
