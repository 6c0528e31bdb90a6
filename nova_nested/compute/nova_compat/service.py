"""The parts of Nova's service, without the threads and timers that it would give each host."""

import random
import types
from collections.abc import Callable
from typing import Any

import oslo_messaging
from nova import baserpc, objects, rpc, service, servicegroup
from nova import context as nova_context
from nova.compute import rpcapi
from nova.objects import base
from oslo_service import periodic_task

from nova_nested.compute.nova_compat.manager import MultiHostManager

_BINARY = "nova-compute"
# A service that is stopping keeps the second open, for the operations that are under way.
TOPIC, LASTING_TOPIC = rpcapi.RPC_TOPIC, rpcapi.RPC_TOPIC_ALT
# These find nothing on a delegated host, or are for a whole cell and need not run for each host.
POINTLESS_TASKS = frozenset(
    {
        *("_cleanup_incomplete_migrations", "_poll_volume_usage", "_reconcile_stale_share_access"),
        *("_run_image_cache_manager_pass", "_run_pending_deletes", "_sync_power_states"),
    }
)
# These only repair what an operation has left wrong.
AUDITS = frozenset(
    {
        *("update_available_resource", "_sync_scheduler_instance_info"),
        *("_cleanup_expired_console_auth_tokens", "_cleanup_running_deleted_instances"),
    }
)


def register(host: str) -> Any:
    """Return the record of a host's service, made or brought up to this version of Nova."""
    context = nova_context.get_admin_context()
    if record := objects.Service.get_by_host_and_binary(context, host, _BINARY):
        service._update_service_ref(record)
        return record
    named = types.SimpleNamespace(host=host, binary=_BINARY, topic=rpcapi.RPC_TOPIC)
    return service._create_service_ref(named, context)


class Heartbeat:
    """Tells Nova that one host's service is up."""

    def __init__(self, record: Any) -> None:
        self._record = record
        self._group = servicegroup.API()._driver
        self._service = types.SimpleNamespace(host=record.host, topic=record.topic)

    def beat(self) -> None:
        # With a whole record, the conductor would go over every service's version at each beat.
        count = self._record.report_count
        slim = objects.Service(self._record._context, id=self._record.id, report_count=count)
        slim.obj_reset_changes()
        self._record.report_count += 1
        self._service.service_ref = slim
        self._group._report_state(self._service)


def dispatcher(compute: MultiHostManager, *more: object) -> Callable[[Any], None]:
    """Return what carries out a message from the broker and answers it, with `more` endpoints."""
    endpoints = [*more, compute, baserpc.BaseRPCAPI(compute.service_name, None)]
    target = oslo_messaging.Target(topic=rpcapi.RPC_TOPIC, server=compute.host)
    server = rpc.get_server(target, endpoints, base.NovaObjectSerializer())
    return lambda message: server._process_incoming([message])


class NovaPeriodics:
    """Nova's periodic tasks for one host."""

    def __init__(self, compute: MultiHostManager, idle_seconds: float) -> None:
        self._compute = compute
        self._usual = compute._periodic_spacing
        self._slow = {n: max(s, idle_seconds * (n in AUDITS)) for n, s in self._usual.items()}
        compute._periodic_tasks = [
            each for each in compute._periodic_tasks if each[0] not in POINTLESS_TASKS
        ]
        # Starting has done them all. Hosts that start together must not repeat them together.
        now = periodic_task.now()
        for name, spacing in self._slow.items():
            compute._periodic_last_run[name] = now - random.uniform(0, spacing)

    def run(self, is_idle: bool) -> float:
        """Return how long none will be due."""
        self._compute._periodic_spacing = self._slow if is_idle else self._usual
        return float(self._compute.periodic_tasks(nova_context.get_admin_context()) or 0)
