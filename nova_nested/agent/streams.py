"""Opening a stream to the gateway, with a ticket."""

import base64
import http.client
import socket
import ssl
import time
import urllib.parse

from nova_nested.agent import identity
from nova_nested.agent import proxy as proxies
from nova_nested.agent.errors import AgentError
from nova_nested.protocol import messages, streams

# The gateway cuts a stalled stream first. This is for a gateway that is gone.
_STALL_SECONDS = 300
_OPEN_SECONDS = 10
_PAUSES = (0, 0.1, 0.5, 1, 2)


def can_dial(who: identity.Identity) -> bool:
    """Directly, or through a plain HTTP proxy. Behind any other, the link carries everything."""
    proxy = _proxy(who)
    return proxy is None or proxy.scheme == "http"


def dial(who: identity.Identity, ticket: messages.Ticket) -> socket.socket:
    """A balancer may pick a gateway that cannot place the stream, so it is tried a few times."""
    if who.credentials is None:
        raise AgentError("This host has not joined.")
    gateway = urllib.parse.urlsplit(who.gateway_url)
    tls = identity.tls_context(who.credentials.authorities, who.key + who.credentials.certificate)
    tls.set_alpn_protocols(streams.alpn_offer(ticket))
    deadline, problem = time.monotonic() + _OPEN_SECONDS, ""
    for pause in _PAUSES:
        time.sleep(pause)
        try:
            connection = _connect(gateway, _proxy(who))
            return _present(ticket, tls.wrap_socket(connection, server_hostname=gateway.hostname))
        except (OSError, http.client.HTTPException) as error:
            problem = str(error) or type(error).__name__
        if time.monotonic() > deadline:
            break
    raise AgentError(f"Cannot open a stream to the gateway ({problem}). Try again.")


def _present(ticket: messages.Ticket, stream: ssl.SSLSocket) -> socket.socket:
    try:
        if stream.selected_alpn_protocol() != streams.PROTOCOL:
            raise ConnectionError("it took the stream for a link")
        stream.sendall(ticket.secret)
        if stream.recv(len(streams.WELCOME)) != streams.WELCOME:
            raise ConnectionError("it refused the ticket")
    except OSError:
        stream.close()
        raise
    stream.settimeout(_STALL_SECONDS)
    return stream


def _connect(
    gateway: urllib.parse.SplitResult, proxy: urllib.parse.SplitResult | None
) -> socket.socket:
    host, port = gateway.hostname or "", gateway.port or http.client.HTTPS_PORT
    if proxy:
        way = http.client.HTTPConnection(proxy.hostname or "", proxy.port, _OPEN_SECONDS)
        secret = urllib.parse.unquote_to_bytes(f"{proxy.username}:{proxy.password}")
        login = {"Proxy-Authorization": f"Basic {base64.b64encode(secret).decode()}"}
        way.set_tunnel(host, port, login if proxy.username else None)
    else:
        way = http.client.HTTPConnection(host, port, _OPEN_SECONDS)
    way.connect()
    connection: socket.socket = way.sock
    return connection


def _proxy(who: identity.Identity) -> urllib.parse.SplitResult | None:
    return urllib.parse.urlsplit(found) if (found := proxies.of(who)) else None
