"""Nova's compute service for one delegated host."""

import random

import nova.conf
from nova import service
from nova.compute import rpcapi

from nova_nested.compute import driver as drivers
from nova_nested.compute import manager

CONF = nova.conf.CONF


class HostService(service.Service):
    def __init__(self, name: str, driver: drivers.NestedDriver, builds: int) -> None:
        super().__init__(
            host=name,
            binary="nova-compute",
            topic=rpcapi.RPC_TOPIC,
            topic_alt=rpcapi.RPC_TOPIC_ALT,
            manager=f"{manager.__name__}.{manager.NestedManager.__name__}",
            report_interval=CONF.report_interval,
            periodic_enable=False,
            driver=driver,
            long_tasks=builds,
        )
        self.upkeep = manager.HostUpkeep(self.manager)

    def fall_silent(self) -> None:
        """Stop heartbeats, so that Nova sees a host without a link go down, but serve on."""
        self.tg.stop_timers()

    def speak_up(self) -> None:
        self.tg.stop_timers()
        # The host is to be READY now, not at the first heartbeat.
        self.service_ref.report_count += 1
        self.service_ref.save()
        self.servicegroup_api.join(self.host, self.topic, self)
        if CONF.periodic_enable:
            # The upkeep has just done what these would, so none is due at once.
            delay = random.uniform(1, 2) * max(CONF.periodic_fuzzy_delay, 1)
            self.tg.add_dynamic_timer(self.periodic_tasks, initial_delay=delay)
