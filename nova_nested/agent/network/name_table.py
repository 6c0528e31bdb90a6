"""The names that the cloud has last sent. They are on disk, for starts without the cloud."""

import contextlib
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path

from nova_nested.agent.config import Config
from nova_nested.agent.errors import AgentError
from nova_nested.agent.state import stored
from nova_nested.protocol import messages, names

LOG = logging.getLogger(__name__)

# Of one container. Each lookup reads all of its /etc/hosts.
_MOST_LINES = 4096


class Table(stored.Stored, frozen=True, kw_only=True):
    """The lists of the networks on which the host has a port."""

    lists: tuple[names.NameList, ...] = ()

    def lines_for(self, spec: messages.ServerSpec) -> bytes:
        """A server's names, as lines of /etc/hosts."""
        return "".join(itertools.islice(self._lines(spec), _MOST_LINES)).encode()

    def _lines(self, spec: messages.ServerSpec) -> Iterator[str]:
        """A name that is on two networks leads to the first."""
        taken: set[str] = set()
        for port in spec.ports:
            named = next((each.named for each in self.lists if port.id in each.port_ids), ())
            for each in named:
                if free := " ".join(name for name in each.names if name not in taken):
                    yield from (f"{address}\t{free}\n" for address in each.addresses)
            taken.update(name for each in named for name in each.names)


def extra_lines(spec: messages.ServerSpec) -> bytes:
    """A server's `extra_hosts`, as lines of /etc/hosts."""
    given = spec.config.extra_hosts.items()
    return "".join(f"{each}\t{name}\n" for name, every in given for each in every).encode()


def read(config: Config) -> Table:
    """Read the table. A damaged one keeps no server from starting, and the cloud sends it anew."""
    try:
        return stored.read(_file(config), Table) or Table()
    except AgentError as error:
        LOG.error("%s Containers have no names until the host is connected.", error)
        return Table()


def write(config: Config, table: Table) -> None:
    if table.lists:
        stored.write(_file(config), table)
    else:
        with contextlib.suppress(FileNotFoundError):
            _file(config).unlink()


def _file(config: Config) -> Path:
    return config.state_dir / "names.json"
