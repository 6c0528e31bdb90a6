"""Connecting to the gateway, through a proxy if the host needs one."""

import contextlib
import os
import socket
import ssl
import urllib.parse
import urllib.request
from collections.abc import Sequence

from nova_nested.agent.errors import AgentError
from nova_nested.agent.link import identity
from nova_nested.common import pump
from nova_nested.protocol import dialing

# The variables that may name a proxy, less their `_proxy`. The first that is set counts.
_KINDS = ("wss", "socks", "https")
_SCHEMES = ("http", "https", "socks4", "socks4a", "socks5", "socks5h")
_SOCKS_PORT = 1080

# The arguments of `setsockopt`.
Option = tuple[int, int, int]


def connect(url: str, through: str | None, options: Sequence[Option] = ()) -> socket.socket:
    """Make the connection for a join, a link or a stream. `options` are for its TCP socket."""
    proxy, scheme = through or "", urllib.parse.urlsplit(through or "").scheme
    is_socks = scheme.startswith("socks")
    connection = _connect_by_socks(url, proxy) if is_socks else dialing.connect(proxy or url)
    for option in options:
        connection.setsockopt(*option)
    if scheme == "https":
        name = dialing.address_of(proxy)[0]
        secured = ssl.create_default_context().wrap_socket(connection, server_hostname=name)
        # The ssl module cannot put TLS on a socket that has it already.
        connection = pump.in_the_clear(dialing.tunnel(secured, proxy, url))
        connection.settimeout(dialing.OPEN_SECONDS)
    return dialing.tunnel(connection, proxy, url) if scheme == "http" else connection


def of(who: identity.Identity) -> str | None:
    """The proxy that was given when joining, or else the one in the environment."""
    return (from_environment(who.gateway_url) if who.proxy is None else who.proxy) or None


def from_environment(gateway_url: str) -> str | None:
    """The environment's proxy: empty if it says to use none, and None if it does not say."""
    if not any(name.lower() == f"{kind}_proxy" for name in os.environ for kind in _KINDS):
        return None
    known = urllib.request.getproxies()
    kind = next((each for each in _KINDS if each in known), None)
    if kind is None or urllib.request.proxy_bypass(urllib.parse.urlsplit(gateway_url).netloc):
        return ""
    scheme, _, address = known[kind].strip().rpartition("://")
    if scheme in ("", "http"):
        scheme = "socks5h" if kind == "socks" else "http"
    with contextlib.suppress(ValueError):
        parts = urllib.parse.urlsplit(f"{scheme}://{address}")
        has_whole_login = (parts.username is None) == (parts.password is None)
        is_bare = parts.path in ("", "/") and not parts.query and not parts.fragment
        has_address = parts.scheme in _SCHEMES and parts.hostname and parts.port != 0
        if has_address and has_whole_login and is_bare:
            return parts.geturl()
    raise AgentError(
        f"{kind}_proxy is not the address of a proxy. Write it as http://HOST:PORT or "
        "socks5h://USER:PASSWORD@HOST:PORT, with odd characters of the password in %-escapes."
    )


def shown(proxy: str) -> str:
    """The proxy's URL without its password."""
    parts = urllib.parse.urlsplit(proxy)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def _connect_by_socks(url: str, proxy: str) -> socket.socket:
    # Few hosts have such a proxy, so the others never pay for this import.
    import python_socks.sync

    parts, kinds = urllib.parse.urlsplit(proxy), python_socks.ProxyType
    way = python_socks.sync.Proxy(
        kinds.SOCKS4 if parts.scheme.startswith("socks4") else kinds.SOCKS5,
        parts.hostname or "",
        parts.port or _SOCKS_PORT,
        parts.username and urllib.parse.unquote(parts.username),
        parts.password and urllib.parse.unquote(parts.password),
        rdns=parts.scheme in ("socks4a", "socks5h"),
    )
    try:
        connection: socket.socket = way.connect(*dialing.address_of(url), dialing.OPEN_SECONDS)
    except python_socks.ProxyError as error:
        raise ConnectionError(f"the proxy answered: {error}") from None
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return connection
