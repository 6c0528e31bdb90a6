"""The proxy through which a host reaches its gateway, if it needs one."""

import contextlib
import os
import urllib.parse
import urllib.request

from nova_nested.agent import identity
from nova_nested.agent.errors import AgentError

# In the order in which the websockets library reads them.
_KINDS = ("wss", "socks", "https")
_SCHEMES = ("http", "https", "socks4", "socks4a", "socks5", "socks5h")


def of(who: identity.Identity) -> str | None:
    """As it was given when joining. An agent that was given none goes by its environment."""
    return (from_environment(who.gateway_url) if who.proxy is None else who.proxy) or None


def from_environment(gateway_url: str) -> str | None:
    """Empty if the environment says to use none, and None if it does not say."""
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
    """Without its password."""
    parts = urllib.parse.urlsplit(proxy)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
