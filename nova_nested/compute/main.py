"""nova-nested-compute"""

import asyncio
import gc
import signal
import socket
import sys
import threading
import uuid
from pathlib import Path

from oslo_config import cfg

from nova_nested.common import broker, files, heap, threads
from nova_nested.common import conf as options
from nova_nested.common.exceptions import ConfigError
from nova_nested.compute.nova_compat import process

_DESCRIPTION = (
    "Run a worker, which acts as the nova-compute service of every host that connects to its "
    "gateway. Run one nova-nested-gateway on the same machine. The settings come from "
    "/etc/nova-nested/nova-nested.conf, or from --config-file. Nova's settings, including those "
    "for logging, come from [compute] nova_config_files."
)


def main() -> None:
    conf = options.new()
    options.parse(conf, sys.argv[1:], _DESCRIPTION)
    files.raise_open_limit()
    heap.keep_small()
    # The same after a restart, so that a worker need not wait for its own leases to run out.
    worker_id = uuid.uuid5(uuid.NAMESPACE_URL, f"{socket.gethostname()}:{conf.compute.socket}")
    broker.name_queues_after(f"nova-nested-compute-{worker_id.hex[:8]}")
    process.become_nova_compute(conf)
    _serve(conf, str(worker_id))


def _serve(conf: cfg.ConfigOpts, worker_id: str) -> None:
    from nova_nested.cloud import rest
    from nova_nested.common import lease, monitoring, notify, pki, reports, wake, worker_rpc
    from nova_nested.compute.host import stream_listener
    from nova_nested.compute.host.meetings import Meetings
    from nova_nested.compute.host.shared import Shared
    from nova_nested.compute.host.streams import Streams
    from nova_nested.compute.nova_compat.rpc_listener import RpcListener
    from nova_nested.compute.servers.consoles import consoles
    from nova_nested.compute.volumes import (
        backends,
        export_table,
        fence_rpc,
        host_volumes,
        nbd_server,
    )
    from nova_nested.compute.worker import listener, periodic_tasks, worker
    from nova_nested.db import engine, migrate
    from nova_nested.wiring.base import Wirings

    dog = lease.Watchdog(conf.compute.lease_lifetime)
    engine.wait_at_start(conf)
    try:
        database = engine.Database(conf)
        migrate.require_current(database)
        cloud = rest.Cloud(conf)
        trust = pki.Trust.load(conf.pki.authority_file, conf.pki.authority_key_file)
        entrance = listener.Listener(Path(conf.compute.socket), conf.compute.socket_group)
        serial, vnc = consoles.serial(conf), consoles.vnc(conf)
        if enabled := backends.Backends(conf):
            nbd_server.check_machine()
            for backend in enabled:
                backend.check_machine()
            host_volumes.check_credentials()
    except ConfigError as error:
        sys.exit(str(error))

    notifier = notify.Notifier(conf, "nova-nested-compute")
    wirings, waker, rpc_listener = (
        Wirings(cloud, database, conf),
        wake.Waker(conf),
        RpcListener(dog.check),
    )
    streams = Streams(worker_id, conf.compute.call_timeout)
    shared = Shared(
        conf,
        database,
        cloud,
        wirings,
        trust,
        waker,
        notifier,
        rpc_listener,
        streams,
        entrance.grants,
        Meetings(entrance.grants, worker_id),
        serial,
        vnc,
    )
    volumes = export_table.ExportTable(shared, enabled, fence_rpc.Client(conf), entrance.exports)
    this = worker.Worker(shared, volumes, dog)
    reports.enable(conf)
    # Collections would go over all of Nova's code again and again.
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)
    fence_rpc.listen(conf, worker_id, volumes.fence, volumes.release)
    this.start()
    fence_rpc.server_for_nova(worker_id, volumes.fence_everywhere).start()
    worker_rpc.listen(conf, worker_id, open_exec=this.open_exec, measure=this.measure)
    schedule = periodic_tasks.schedule(this)
    schedule.start()
    monitoring.serve(conf.compute, lambda: this.lease_keeper.lease.problem() or schedule.problem())
    threads.start(lambda: asyncio.run(entrance.serve(this)))
    threads.start(stream_listener.serve_forever, entrance.for_streams, streams)
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    this.run(stop)
