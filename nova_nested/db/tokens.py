"""Join tokens, stored as hashes."""

import datetime
import hmac

import sqlalchemy as sa

from nova_nested.db import hosts, records, tables
from nova_nested.db.tables import join_tokens
from nova_nested.protocol.messages import JoinProblem


def replace(
    connection: sa.Connection, host_id: str, digest: str, expires_at: datetime.datetime
) -> None:
    connection.execute(join_tokens.delete().filter_by(host_id=host_id))
    connection.execute(
        join_tokens.insert().values(
            host_id=host_id, digest=digest, expires_at=expires_at, spent=False
        )
    )


def redeem(connection: sa.Connection, host_id: str, digest: str, key: str) -> JoinProblem | None:
    """Make `key` the host's key, or say why not.

    The answer may get lost, so the same key can redeem the token again until it is spent.
    """
    host = hosts.get(connection, host_id, lock=True)
    token = connection.execute(
        sa.select(join_tokens).filter_by(host_id=host_id).with_for_update()
    ).first()
    if not host or not token or not hmac.compare_digest(token.digest, digest):
        return JoinProblem.UNKNOWN
    if host.phase is not records.Phase.DELEGATED or host.parent_is_gone:
        return JoinProblem.UNKNOWN
    if token.spent or token.redeemed_by not in (None, key):
        return JoinProblem.USED
    if token.expires_at <= records.now():
        return JoinProblem.EXPIRED
    connection.execute(join_tokens.update().filter_by(host_id=host_id).values(redeemed_by=key))
    hosts.update(connection, host_id, key_fingerprint=key, trust_digest=None, clone_seen_at=None)
    return None


def spend(connection: sa.Connection, host_id: str, key: str) -> None:
    """Spend the token of a host that has shown its certificate, so that it buys no other."""
    connection.execute(
        join_tokens.update().filter_by(host_id=host_id, redeemed_by=key).values(spent=True)
    )


def unused_expiries(connection: sa.Connection) -> dict[str, datetime.datetime]:
    query = sa.select(join_tokens).where(join_tokens.c.redeemed_by.is_(None))
    return {token.host_id: token.expires_at for token in connection.execute(query)}


def unused_expiry(connection: sa.Connection, host_id: str) -> datetime.datetime | None:
    """When the host's token expires. None if it has been used, or there is none."""
    query = sa.select(join_tokens.c.expires_at).filter_by(host_id=host_id, redeemed_by=None)
    return connection.execute(query).scalar_one_or_none()


def count_unused(connection: sa.Connection, project_id: str, except_for: str) -> int:
    query = (
        sa.select(sa.func.count())
        .select_from(join_tokens.join(tables.hosts))
        .where(
            tables.hosts.c.project_id == project_id,
            join_tokens.c.host_id != except_for,
            join_tokens.c.redeemed_by.is_(None),
            join_tokens.c.expires_at > records.now(),
        )
    )
    return connection.execute(query).scalar_one()
