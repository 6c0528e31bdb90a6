"""Checks that our services, and our hooks in Nova and Neutron, are at work just now."""

import contextlib
import uuid
from typing import Any

from oslo_config import cfg

from nova_nested.cloud import rest, schedulers
from nova_nested.cmd.checks.base import Findings, failure, note, warning
from nova_nested.common import filter_heartbeats, names
from nova_nested.db import engine, leases, tunnels

_ENABLE = "Run 'nova-nested-manage cloud enable' on its file, and restart it."


def filters(conf: cfg.ConfigOpts) -> Findings:
    """Check that a nova-scheduler is up, and that each runs the filters of nova-nested."""
    found = schedulers.look(rest.Cloud(conf))
    if not found.up:
        yield failure(
            "No scheduler is up. Start nova-scheduler, or wait a minute if it has just started."
        )
    for host in found.unfiltered:
        yield failure(
            f"nova-scheduler on {host} runs without our filters, unless it started in the last "
            f"{filter_heartbeats.INTERVAL} s. {_ENABLE}"
        )


def middleware(conf: cfg.ConfigOpts) -> Findings:
    """Check that the running nova-api has the middleware."""
    if not rest.Cloud(conf).nova.header("/os-availability-zone", names.MIDDLEWARE_HEADER):
        yield failure(f"nova-api runs without our middleware. {_ENABLE}")


def ml2_driver(conf: cfg.ConfigOpts) -> Findings:
    """Check that the running Neutron has the ML2 driver.

    It binds a port, on a network of its own, to a delegated host that does not exist.
    """
    neutron = rest.Cloud(conf).neutron
    with contextlib.ExitStack() as made:

        def make(kind: str, **fields: str) -> Any:
            body = {kind: {"name": "nova-nested-status", **fields}}
            item = neutron.send("POST", f"/v2.0/{kind}s", body)[kind]
            made.callback(neutron.send, "DELETE", f"/v2.0/{kind}s/{item['id']}")
            return item

        try:
            network = make("network")
        except rest.CloudError as error:
            yield warning(
                "Not checked, because Neutron did not create a test network: "
                f"{rest.explanation(error)}"
            )
            return
        binding = {"binding:host_id": names.service_name(str(uuid.uuid4()))}
        port = make("port", network_id=network["id"], **binding)
    if port["binding:vif_type"] != "other":
        yield failure(f"Neutron runs without our ML2 driver. {_ENABLE}")


def api(conf: cfg.ConfigOpts) -> Findings:
    """Check that nova-nested-api answers at its endpoint in the catalog."""
    try:
        rest.Cloud(conf).nested_compute.get("/v1/zones", Any, limit=1)
    except rest.CloudError as error:
        yield failure(f"{error} Check nova-nested-api, and its endpoint in the catalog.")


def services(conf: cfg.ConfigOpts) -> Findings:
    """Check that a controller, a worker and a gateway are running."""
    with engine.Database(conf).transaction() as connection:
        has_leader, workers = leases.has_leader(connection), leases.live_workers(connection)
        have_gateways = leases.reachable_since(connection)
    if not has_leader:
        yield failure("No controller runs. Start nova-nested-controller.")
    if not workers:
        yield failure("No worker runs. Start nova-nested-compute.")
    elif not have_gateways:
        yield failure("A worker has no gateway. Start nova-nested-gateway beside it.")


def tunnel_services(conf: cfg.ConfigOpts) -> Findings:
    """Check that every registered tunnel service is healthy. A cloud may have none."""
    with engine.Database(conf).transaction() as connection:
        known, live = tunnels.services(connection), tunnels.live(connection)
    if not known:
        yield note("No tunnel service is registered. Run one if hosts will be behind NAT.")
    problems = {each.host: each.problem for each in known if each.host not in live}
    for host, problem in sorted(problems.items()) if conf.tunnel.enabled else ():
        state = "is down. Start it, or if the machine is being removed, run it once with --retire."
        state = f"has given up its ports. {problem}" if problem else state
        yield (warning if live else failure)(f"nova-nested-tunnel on {host} {state}")
