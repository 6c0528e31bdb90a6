"""The names by which a host's containers find the other servers of their projects."""

from nova_nested.protocol.messages import Message
from nova_nested.protocol.settings import HostName
from nova_nested.protocol.values import Address, Uuid, Value

# Of one project on one network, and of one port.
MAX_NAMED_PORTS, MAX_ADDRESSES = 2048, 8


class NamedPort(Value, frozen=True, array_like=True):
    """The names of a port's addresses. The first is the one that a reverse lookup gives."""

    names: tuple[HostName, ...]
    addresses: tuple[Address, ...]


class NameList(Value, frozen=True):
    """The servers of one project on one network."""

    # Those of the host's own ports that are the project's, on that network.
    port_ids: tuple[Uuid, ...]
    named: tuple[NamedPort, ...]


class SetNames(Message, frozen=True):
    """Keep these names in place of the last, and show them to the containers."""

    lists: tuple[NameList, ...] = ()
