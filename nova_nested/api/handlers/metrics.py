"""/v1/metrics"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import prometheus_client
from msgspec.structs import astuple
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric

from nova_nested.api import backup_state, capacity, children, devices
from nova_nested.api.call import Call
from nova_nested.api.policies import host as host_policy
from nova_nested.api.schemas import metrics as schema
from nova_nested.api.schemas.device import Devices
from nova_nested.api.schemas.server import Server, ServerQuery
from nova_nested.db import hosts, records, zones
from nova_nested.protocol.health import Health
from nova_nested.sandbox import claims

_MIB = 1024**2
# By the field of a size: the end of a metric's name, and how many of that unit one is.
_UNITS = (("vcpus", 1), ("memory_bytes", _MIB), ("disk_bytes", 1024**3))
_HOST_LABELS = ("host_id", "host", "zone_id")
_OF_DEVICES = {
    "capacity": "What it offers",
    "used": "What servers hold",
    "free": "What new servers can take",
    "missing": "What it offers, and no server can start with",
}
_SERVER_LABELS = ("server_id", "server", "project_id", "zone_id", "host")
_OF_SERVERS: dict[str, tuple[str, Callable[[Server], Any]]] = {
    "measured": ("Whether its host has given figures", lambda s: s.usage is not None),
    "cpu_seconds_total": ("Processor time", lambda s: s.usage and s.usage.cpu_seconds),
    "memory_bytes": ("Memory in use", lambda s: s.usage and s.usage.memory_mb * _MIB),
    "disk_bytes": ("What its disks take of the host", lambda s: s.usage and s.usage.disk_mb * _MIB),
    "receive_bytes_total": ("Over all its ports", lambda s: s.usage and s.usage.received_bytes),
    "transmit_bytes_total": ("Over all its ports", lambda s: s.usage and s.usage.sent_bytes),
    "restarts_total": ("Since Nova last started it", lambda s: s.usage and s.restarts),
    "healthy": ("Whether its health check passes", lambda s: _is(s, Health.HEALTHY)),
    "unhealthy": ("Whether its health check keeps failing", lambda s: _is(s, Health.UNHEALTHY)),
    "exit_status": ("How its first process last ended", lambda s: s.exit_status),
}


class _Collected(list[Metric]):
    def collect(self) -> Sequence[Metric]:
        return self


def show_metrics(call: Call, query: schema.MetricsQuery) -> schema.Exposition:
    """Show the metrics of the project's hosts, servers and backups, in Prometheus' format."""
    wanted = ServerQuery(all_projects=query.all_projects)
    servers = children.listed(call, wanted, None, with_health=True)
    project_id = call.listed_project(wanted, host_policy.LIST)
    with call.database.snapshot() as connection:
        its_zones = zones.find(connection, project_id=project_id)
        its_hosts = hosts.find(connection, project_id=project_id)
    metrics = _Collected([*_of_hosts(call, its_zones, its_hosts), *_of_servers(servers)])
    metrics += backup_state.metrics(call, project_id)
    return schema.Exposition(prometheus_client.generate_latest(metrics))


def _of_hosts(
    call: Call, its_zones: Sequence[records.Zone], its_hosts: Sequence[records.Host]
) -> Iterator[Metric]:
    def gauge(name: str, summary: str, values: dict[str, float]) -> Metric:
        metric = GaugeMetricFamily(f"nested_host_{name}", summary, labels=_HOST_LABELS)
        for host in (each for each in its_hosts if each.id in values):
            metric.add_metric((host.id, host.name, host.zone_id), values[host.id])
        return metric

    ready: dict[str, float] = {each.id: each.status is records.Status.READY for each in its_hosts}
    yield gauge("ready", "Whether it takes new servers", ready)
    used = capacity.used_if_known(call.cloud, its_zones, its_hosts)
    for kind, summary, sizes in (
        ("capacity", "What it offers", {each.id: claims.capacity(each) for each in its_hosts}),
        ("used", "What servers hold", used),
    ):
        for index, (unit, factor) in enumerate(_UNITS):
            amounts = {key: astuple(size)[index] * factor for key, size in sizes.items()}
            yield gauge(f"{kind}_{unit}", summary, amounts)
    yield from _of_devices(
        its_hosts, devices.of_hosts(call.cloud, its_zones, its_hosts, bool(used))
    )


def _of_devices(
    its_hosts: Sequence[records.Host], by_host: Mapping[str, Sequence[Devices]]
) -> Iterator[Metric]:
    labels = (*_HOST_LABELS, "type", "model", "runtime")
    rows = [(host, each) for host in its_hosts for each in by_host[host.id]]
    for field, summary in _OF_DEVICES.items():
        metric = GaugeMetricFamily(f"nested_host_{field}_devices", summary, labels=labels)
        for host, each in rows:
            if (value := getattr(each, field)) is not None:
                kind = (each.type, each.model or "", each.runtime)
                metric.add_metric((host.id, host.name, host.zone_id, *kind), value)
        yield metric


def _is(server: Server, health: Health) -> bool | None:
    return server.health is health if server.health else None


def _of_servers(servers: Sequence[Server]) -> Iterator[Metric]:
    for name, (summary, read) in _OF_SERVERS.items():
        family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        metric = family(f"nested_server_{name}", summary, labels=_SERVER_LABELS)
        for each in servers:
            if (value := read(each)) is not None:
                labels = (each.id, each.name, each.project_id, each.zone_id, each.host_name or "")
                metric.add_metric(labels, value)
        yield metric
