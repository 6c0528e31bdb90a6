"""Whether the cloud may upgrade the agent, and its last order to do so."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from nova_nested.agent.config import Config
from nova_nested.agent.state import stored
from nova_nested.common import files
from nova_nested.protocol.packages import Package


class Order(stored.Stored, frozen=True, kw_only=True):
    """An upgrade that the cloud has asked for."""

    id: str
    package: Package
    is_over: bool = False
    failure: str | None = None


def are_allowed(config: Config) -> bool:
    return _permission(config).exists()


def allow(config: Config, is_allowed: bool) -> None:
    if is_allowed:
        files.write_atomically(_permission(config), "")
    else:
        _permission(config).unlink(missing_ok=True)
        files.flush(config.state_dir)


def load(config: Config) -> Order | None:
    return stored.read(_order(config), Order)


def save(config: Config, order: Order) -> None:
    stored.write(_order(config), order)


def end(config: Config, order: Order, failure: str | None) -> None:
    save(config, replace(order, is_over=True, failure=failure))


def forget(config: Config) -> None:
    allow(config, False)
    _order(config).unlink(missing_ok=True)


def process_file(config: Config) -> Path:
    """The file that names the process which carries out the cloud's order."""
    return config.run_dir / "upgrader"


@contextlib.contextmanager
def lock(config: Config) -> Iterator[bool]:
    """Yield whether this process is the only one that upgrades the agent."""
    with files.try_lock(config.run_dir / "upgrade.lock") or contextlib.nullcontext() as held:
        yield held is not None


def _permission(config: Config) -> Path:
    return config.state_dir / "allow-upgrades"


def _order(config: Config) -> Path:
    return config.state_dir / "upgrade.json"
