"""Which server holds which of the host's devices.

A server holds the IDs in its record, also while it is stopped or set aside. One that is started
also holds the parts that those IDs then stood for, which agent.conf may since have given to others.
"""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator, Mapping

from nova_nested.agent.config import Config
from nova_nested.agent.devices.offers import Offers, State
from nova_nested.agent.errors import AgentError
from nova_nested.agent.runtime import console
from nova_nested.agent.state import stored
from nova_nested.agent.state.registry import Registry
from nova_nested.agent.state.server import ServerRecord
from nova_nested.protocol import devices as protocol
from nova_nested.protocol.messages import ServerSpec

LOG = logging.getLogger(__name__)

_FILE = "devices.json"


class InUse(stored.Stored, frozen=True, kw_only=True):
    """The parts of a started server's devices, by ID. The file goes with its run folder."""

    parts: dict[str, frozenset[str]]


def in_use(config: Config) -> dict[str, Mapping[str, frozenset[str]]]:
    """What each started server has, by its ID."""
    found: dict[str, Mapping[str, frozenset[str]]] = {}
    for folder in config.run_dir.glob("servers/*"):
        # One server's damaged file must not keep the others from starting.
        with contextlib.suppress(AgentError):
            if folder.is_dir() and (noted := stored.read(folder / _FILE, InUse)):
                found[folder.name] = noted.parts
    return found


class ServerDevices:
    """Gives each offered device to one server at a time, and tells the cloud of their state."""

    def __init__(self, config: Config, registry: Registry) -> None:
        self._config, self._registry, self._offers = config, registry, Offers(config)
        self._guard, self._reserving = threading.Lock(), threading.Lock()
        # By server: the devices of one that is being made.
        self._claims: dict[str, tuple[str, ...]] = {}
        # By server: why it last did not start, as its console says.
        self._told: dict[str, str] = {}
        self._states: dict[str, State] | None = None

    def report(self) -> protocol.Devices:
        if not self._offers.devices:
            return ()
        states = self._states or self._survey()
        holders = {device: server_id for server_id, device in self._held()}
        return tuple(
            protocol.Device(
                id=each.id,
                type=each.type,
                runtime=self._offers.kinds[each.kind].runtime,
                model=each.model,
                problem=_shortened(states[each.id].problem),
                server_id=holders.get(each.id),
            )
            for each in self._offers.devices.values()
        )

    def probe(self, is_joined: Callable[[], bool]) -> None:
        """Reserve the offered devices, or give all back, and tell the cloud of any change."""
        with self._reserving:
            wanted = self._offers.devices if is_joined() else ()
            self._offers.reserve(wanted, self._parts_in_use())
        self._survey()

    @contextlib.contextmanager
    def claiming(self, spec: ServerSpec) -> Iterator[None]:
        """Hold the devices of a server that is being made, until it has a record."""
        if not spec.devices:
            yield
            return
        for device in map(self._offers.find, spec.devices):
            if (runtime := self._offers.kinds[device.kind].runtime) != spec.runtime:
                raise AgentError(
                    f"The device {device.id} is only for the {runtime} runtime. "
                    "Use a flavor and an image of that runtime."
                )
        if len(set(spec.devices)) != len(spec.devices):
            raise AgentError("The cloud has named one device twice. Create the server again.")
        with self._guard:
            for holder, device_id in self._held():
                if holder != spec.id and device_id in spec.devices:
                    raise _taken(device_id)
            self._claims[spec.id] = spec.devices
        try:
            yield
        finally:
            with self._guard:
                del self._claims[spec.id]

    def check(self, record: ServerRecord) -> dict[str, frozenset[str]]:
        """Return the parts of a server's devices. Raise if it could not start with them."""
        if not record.devices:
            return {}
        states, used = self._survey(), self._parts_in_use(but_for=record.spec.id)
        for device in map(self._offers.find, record.devices):
            if problem := states[device.id].problem:
                raise AgentError(f"The server's device {device.id} cannot be used. {problem}")
            if states[device.id].parts & used:
                raise _taken(device.id)
        return {each: states[each].parts for each in record.devices}

    def take(self, record: ServerRecord) -> None:
        """Give a starting server its devices, or say in its console why that cannot be."""
        if not record.devices:
            return
        places = self._registry.places(record.spec.id)
        try:
            with self._guard:
                stored.write(places.run_folder / _FILE, InUse(parts=self.check(record)))
        except AgentError as error:
            # After the host's boot, the agent tries again every few seconds.
            if self._told.get(record.spec.id) != str(error):
                self._told[record.spec.id] = str(error)
                console.note(places, f"The server cannot start. {error}")
            raise
        self._told.pop(record.spec.id, None)

    def _survey(self) -> dict[str, State]:
        states = self._offers.survey()
        before, self._states = self._states, states
        for device_id, state in states.items():
            if state.problem != (before[device_id].problem if before else None):
                LOG.warning("Device %s: %s", device_id, state.problem or "It can be used again.")
                self._registry.on_change()
        return states

    def _held(self) -> Iterator[tuple[str, str]]:
        """Each server's ID, with each of its devices."""
        known = self._registry
        # A move to or from `aside` adds the new entry before it removes the old one.
        for records in (known.records, known.aside, known.records):
            for server_id, record in list(records.items()):
                yield from ((server_id, each) for each in (record.spec.devices if record else ()))
        # The second also has the servers whose record is lost.
        for held in (dict(self._claims), in_use(self._config)):
            yield from ((server_id, each) for server_id, ids in held.items() for each in ids)

    def _parts_in_use(self, but_for: str | None = None) -> frozenset[str]:
        started = (each for holder, each in in_use(self._config).items() if holder != but_for)
        return frozenset().union(*(parts for each in started for parts in each.values()))


def _taken(device_id: str) -> AgentError:
    return AgentError(
        f"Another server holds the device {device_id}. Use another host, or have this host's "
        "owner look at 'nova-nested-agent devices'."
    )


def _shortened(problem: str | None) -> str | None:
    return problem and problem.encode(errors="replace").decode()[: protocol.MAX_PROBLEM]
