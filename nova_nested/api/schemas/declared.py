"""What declarative tools send to /v1/declared, and get from it."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from nova_nested.api.schemas.common import END, Input

TOKEN_SLOT = "@TOKEN@"

Selection = dict[str, Any]


class FieldsQuery(Input, frozen=True, kw_only=True):
    """Which of a resource's fields to show."""

    fields: Annotated[
        str,
        Meta(
            pattern=rf"^[a-z_]+(,[a-z_]+)*{END}",
            max_length=1024,
            description="names of fields with commas between them, in up to 1024 characters",
        ),
    ]


class NewJoinScript(Input, frozen=True, kw_only=True):
    """How to make a join script, and whom its token is for."""

    public_key: Annotated[
        str, Meta(max_length=2048, description="an RSA public key of 2048 to 8192 bits, in PEM")
    ]
    allow_upgrades: bool = False


class JoinScript(msgspec.Struct, frozen=True):
    """A join script with @TOKEN@ in place of its token, and that token encrypted."""

    script: str
    # In base64, and with the padding of PKCS #1 v1.5, as Nova gives a server's password.
    encrypted_token: str
