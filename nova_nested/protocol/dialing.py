"""How a stream opens. The `openstack` command imports this, so it needs only the standard library.

The agent or a user makes a TLS connection to the gateway's port, and sends the secret of a ticket.
The gateway answers `WELCOME`, and from then on copies bytes. The stream is over when either end
closes. By ALPN the caller names the ticket's home, so that any gateway can pass the connection on
unread to the one whose worker that is.
"""

import base64
import contextlib
import http.client
import socket
import ssl
import time
import urllib.parse
from collections.abc import Callable

PROTOCOL = "nova-nested.stream"
WELCOME = b"\x01"
OPEN_SECONDS = 10

# The gateway cuts a stalled stream first. This is for a gateway that is gone.
_STALL_SECONDS = 300
_PAUSES = (0, 0.1, 0.5, 1, 2)
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.15, 5
_FIRST_PAUSE_IF_REFUSED, _LONGEST_PAUSE_IF_REFUSED = 0.5, 120


class Refused(ConnectionError):
    """The gateway that is the ticket's home does not take it."""


class Redial:
    """The pauses between dials of one grant, from when its stream ended until another opens.

    A gateway that is away is dialled often at first, so that its restart costs little. A refusal
    counts against the host's address, so the pause doubles with each.
    """

    def __init__(self) -> None:
        self._since, self._if_refused = time.monotonic(), _FIRST_PAUSE_IF_REFUSED / 2

    def pause_after(self, error: BaseException) -> float:
        if isinstance(error, Refused):
            self._if_refused = min(2 * self._if_refused, _LONGEST_PAUSE_IF_REFUSED)
            return self._if_refused
        return min(max((time.monotonic() - self._since) / 20, _SHORTEST_PAUSE), _LONGEST_PAUSE)


def alpn_offer(home: str) -> list[str]:
    return [PROTOCOL, home]


def dial(
    gateway_url: str,
    tls: ssl.SSLContext,
    home: str,
    secret: bytes,
    connect: Callable[[], socket.socket],
) -> socket.socket:
    """Open a stream, on a connection that `connect` makes to a gateway.

    A balancer may pick a gateway that cannot place the stream, so it is tried a few times.
    """
    deadline, problem = time.monotonic() + OPEN_SECONDS, ""
    for pause in _PAUSES:
        time.sleep(pause)
        try:
            return dial_once(gateway_url, tls, home, secret, connect)
        except OSError as error:
            problem = str(error) or type(error).__name__
        if time.monotonic() > deadline:
            break
    raise ConnectionError(problem)


def dial_once(
    gateway_url: str,
    tls: ssl.SSLContext,
    home: str,
    secret: bytes,
    connect: Callable[[], socket.socket],
) -> socket.socket:
    """Make one try of `dial`. Raises Refused, or another OSError if no gateway was reached."""
    tls.set_alpn_protocols(alpn_offer(home))
    return _present(secret, tls.wrap_socket(connect(), server_hostname=address_of(gateway_url)[0]))


def address_of(url: str) -> tuple[str, int]:
    parts = urllib.parse.urlsplit(url)
    usual = http.client.HTTP_PORT if parts.scheme == "http" else http.client.HTTPS_PORT
    return parts.hostname or "", parts.port or usual


def connect(url: str, http_proxy: str | None = None) -> socket.socket:
    """Make a TCP connection to the URL's host, directly or through a plain HTTP proxy."""
    connection = socket.create_connection(address_of(http_proxy or url), OPEN_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return tunnel(connection, http_proxy, url) if http_proxy else connection


def tunnel(connection: socket.socket, proxy: str, url: str) -> socket.socket:
    """Have the HTTP proxy at the connection's other end lead it on to the URL's host."""
    (host, port), login = address_of(url), urllib.parse.urlsplit(proxy)
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
    if login.username:
        secret = urllib.parse.unquote_to_bytes(f"{login.username}:{login.password}")
        lines.append(f"Proxy-Authorization: Basic {base64.b64encode(secret).decode()}")
    with contextlib.ExitStack() as unless_open:
        unless_open.enter_context(connection).sendall("\r\n".join([*lines, "", ""]).encode())
        with http.client.HTTPResponse(connection, method="CONNECT") as answer:
            try:
                answer.begin()
            except http.client.HTTPException:
                raise ConnectionError("the proxy did not answer in HTTP") from None
        if answer.status // 100 != 2:
            raise ConnectionError(f"the proxy answered {answer.status} {answer.reason}")
        unless_open.pop_all()
    return connection


def _present(secret: bytes, stream: ssl.SSLSocket) -> socket.socket:
    try:
        if stream.selected_alpn_protocol() != PROTOCOL:
            raise ConnectionError("it took the stream for a link")
        answer = b""
        with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
            stream.sendall(secret)
            answer = stream.recv(len(WELCOME))
        if answer != WELCOME:
            raise Refused("the gateway refused the ticket")
    except OSError:
        stream.close()
        raise
    stream.settimeout(_STALL_SECONDS)
    return stream
