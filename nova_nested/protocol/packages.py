"""The agent's packages, as the gateway serves them."""

from typing import Annotated

import msgspec
from msgspec import Meta

from nova_nested.protocol.values import Word

PATH = "/agent"
# A JSON list of the current Package of each architecture.
INDEX = "index.json"
FILE_PATTERN = r"\Anova-nested-agent[-_][A-Za-z0-9_.+~-]{1,200}\.(tar\.gz|deb|rpm)\Z"
MAX_BYTES = 100 * 1024 * 1024


class Package(msgspec.Struct, frozen=True):
    """An archive of the agent. It has one top folder, which is named after the version."""

    version: Word
    # The architecture as `uname -m` prints it.
    architecture: Word
    file: Annotated[str, Meta(pattern=FILE_PATTERN)]
    sha256: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    size: Annotated[int, Meta(gt=0, le=MAX_BYTES)]
