"""Reading and writing the agent's state files."""

from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from nova_nested.agent.errors import AgentError
from nova_nested.common import files


class Stored(msgspec.Struct, frozen=True, kw_only=True):
    """The base of a state file, which names its format."""

    format: Literal[1] = 1


T = TypeVar("T", bound=Stored)


def read(path: Path, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except FileNotFoundError:
        return None
    except (OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise AgentError(
            f"Cannot read {path}: {error}. Run as root. If a newer agent wrote the file, use that "
            "agent."
        ) from None


def write(path: Path, value: Stored) -> None:
    files.write_atomically(path, msgspec.json.encode(value))
