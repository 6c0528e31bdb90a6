"""Issuing join tokens."""

import datetime
import secrets

import sqlalchemy as sa
from oslo_config import cfg

from nova_nested.common import pki
from nova_nested.db import records, tokens
from nova_nested.protocol import token

_SECRET_BYTES = 24


def issue(
    connection: sa.Connection, conf: cfg.ConfigOpts, host: records.Host
) -> tuple[str, datetime.datetime]:
    """The token, which withdraws any earlier one of the host's, and its expiry."""
    secret = secrets.token_bytes(_SECRET_BYTES)
    expires_at = records.now() + datetime.timedelta(seconds=conf.join.token_lifetime)
    tokens.replace(connection, host.id, token.digest(secret), expires_at)
    authority = pki.fingerprint(pki.read_certificates(conf.pki.authority_file)[0])
    url = gateway_url(conf, host.project_id)
    return token.JoinToken(url, authority, host.id, secret).format(), expires_at


def gateway_url(conf: cfg.ConfigOpts, project_id: str) -> str:
    """The URL of the gateway of the cell that the project's hosts are in."""
    return str(conf.join.project_gateway_urls.get(project_id, conf.join.gateway_url))
