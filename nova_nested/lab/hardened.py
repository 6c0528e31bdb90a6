"""For `up --hardened`: TLS to the APIs and the broker, quorum queues and memcached.

As in many real clouds, the authority is a private one and the catalog has only public endpoints.
"""

from pathlib import Path

from nova_nested.common import pki
from nova_nested.lab import layout
from nova_nested.lab.daemons import Daemon
from nova_nested.lab.layout import Lab

MEMCACHED = "127.0.0.1:11211"
_PROXY = """
defaults
    mode http
    timeout connect 5s
    timeout client 5m
    timeout server 5m
"""
_ENDPOINT = """
listen {name}
    bind 127.0.0.1:{outer} ssl crt {certificate}
    http-request set-header X-Forwarded-Proto https
    server only 127.0.0.1:{inner}
"""


def authority_file(lab: Lab) -> Path:
    return lab.etc / "cloud-ca.crt"


def files(lab: Lab) -> dict[str, str]:
    authority, key = pki.Authority.create(), pki.new_key()
    certificate = authority.certify_gateway(["127.0.0.1"], key.public_key())
    endpoints = (
        _ENDPOINT.format(
            name=name, inner=port, outer=port + layout.TLS_OFFSET, certificate=_certificate(lab)
        )
        for name, port in layout.PORTS.items()
    )
    return {
        authority_file(lab).name: pki.Trust((authority,)).certificates_pem,
        _certificate(lab).name: pki.key_pem(key) + pki.certificate_pem(certificate),
        "tls-proxy.cfg": _PROXY + "".join(endpoints),
    }


def broker_listener(lab: Lab) -> str:
    return (
        f"listeners.tcp = none\nlisteners.ssl.1 = 127.0.0.1:{layout.BROKER_PORT}\n"
        f"ssl_options.certfile = {_certificate(lab)}\nssl_options.keyfile = {_certificate(lab)}\n"
    )


def broker_options(lab: Lab) -> dict[str, object]:
    """The broker's options, as Kolla and OpenStack-Ansible set them."""
    return {
        "ssl": True,
        "ssl_ca_file": authority_file(lab),
        "rabbit_quorum_queue": True,
        "rabbit_transient_quorum_queue": True,
        "rabbit_stream_fanout": True,
        "rabbit_qos_prefetch_count": 1,
        "use_queue_manager": True,
    }


def daemons(lab: Lab) -> list[Daemon]:
    cache = ["memcached", "-vv", "--user=nobody", f"--listen={MEMCACHED}"]
    return [
        Daemon("memcached", cache, "server listening"),
        Daemon("tls-proxy", ["haproxy", "-W", "-f", lab.etc / "tls-proxy.cfg"], "Loading success"),
    ]


def _certificate(lab: Lab) -> Path:
    return lab.etc / "cloud.pem"
