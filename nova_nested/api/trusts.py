"""Trusts, by which the cloud later acts as the caller."""

import contextlib
from collections.abc import Iterator

from nova_nested.api import errors
from nova_nested.api.call import Call
from nova_nested.cloud import keystone, rest


@contextlib.contextmanager
def new(call: Call, project_id: str, kind: str) -> Iterator[str]:
    """Make a trust for a resource of this kind. It is revoked again if what it is for fails."""
    caller, roles = call.caller, call.conf.pool.roles
    try:
        trust_id = keystone.create_trust(
            call.cloud, str(caller.auth_token), str(caller.user_id), project_id, roles
        )
    except rest.Refused:
        raise errors.ApiError(
            403,
            f"{kind}.no_trust",
            f"Keystone would not let you pass on the roles {', '.join(roles)}. Log in to the "
            f"{kind}'s project as a user who has them, not by a restricted credential.",
        ) from None
    try:
        yield trust_id
    except Exception:
        keystone.revoke_trust(call.cloud, trust_id)
        raise
