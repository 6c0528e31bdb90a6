"""How a stream opens. The `openstack` command imports this, so it needs only the standard library.

The agent or a user makes a TLS connection to the gateway's port, and sends the secret of a ticket.
The gateway answers `WELCOME`, and from then on copies bytes. The stream is over when either end
closes. By ALPN the caller names the ticket's home, so that any gateway can pass the connection on
unread to the one whose worker that is.
"""

import base64
import http.client
import socket
import ssl
import time
import urllib.parse

PROTOCOL = "nova-nested.stream"
WELCOME = b"\x01"

# The gateway cuts a stalled stream first. This is for a gateway that is gone.
_STALL_SECONDS = 300
_OPEN_SECONDS = 10
_PAUSES = (0, 0.1, 0.5, 1, 2)


def alpn_offer(home: str) -> list[str]:
    return [PROTOCOL, home]


def dial(
    gateway_url: str,
    tls: ssl.SSLContext,
    home: str,
    secret: bytes,
    http_proxy: str | None,
    address: str | None = None,
) -> socket.socket:
    """A balancer may pick a gateway that cannot place the stream, so it is tried a few times.

    `address` is a HOST:PORT to connect to in place of the URL's.
    """
    gateway = urllib.parse.urlsplit(gateway_url)
    target = urllib.parse.urlsplit(f"//{address}") if address else gateway
    proxy = urllib.parse.urlsplit(http_proxy) if http_proxy else None
    tls.set_alpn_protocols(alpn_offer(home))
    deadline, problem = time.monotonic() + _OPEN_SECONDS, ""
    for pause in _PAUSES:
        time.sleep(pause)
        try:
            connection = _connect(target, proxy)
            return _present(secret, tls.wrap_socket(connection, server_hostname=gateway.hostname))
        except (OSError, http.client.HTTPException) as error:
            problem = str(error) or type(error).__name__
        if time.monotonic() > deadline:
            break
    raise ConnectionError(problem)


def _present(secret: bytes, stream: ssl.SSLSocket) -> socket.socket:
    try:
        if stream.selected_alpn_protocol() != PROTOCOL:
            raise ConnectionError("it took the stream for a link")
        stream.sendall(secret)
        if stream.recv(len(WELCOME)) != WELCOME:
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
