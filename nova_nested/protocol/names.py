"""The names by which a host's containers find the other servers of their projects."""

from nova_nested.protocol.messages import Message
from nova_nested.protocol.settings import HostName
from nova_nested.protocol.values import Address, Uuid, Value

# Of one project on one network, and of one port.
MAX_NAMED_PORTS, MAX_ADDRESSES = 2048, 8


class NamedPort(Value, frozen=True, array_like=True):
    """The names of a port's addresses. A reverse lookup gives the first name."""

    names: tuple[HostName, ...]
    addresses: tuple[Address, ...]


class NameList(Value, frozen=True):
    """The names of one project's servers on one network."""

    # The ports on this host that belong to that project and that network.
    port_ids: tuple[Uuid, ...]
    named: tuple[NamedPort, ...]


class SetNames(Message, frozen=True):
    """Replace the table of names, and show the names to the containers."""

    lists: tuple[NameList, ...] = ()
