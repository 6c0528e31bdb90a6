"""nova-nested-compute"""

import asyncio
import gc
import os
import resource
import signal
import socket
import sys
import threading
from pathlib import Path

from oslo_config import cfg


def _become_nova_compute(conf: cfg.ConfigOpts) -> None:
    """Set this process up as nova-compute sets up its own, which has to precede most imports."""
    os.environ["OS_NOVA_DISABLE_EVENTLET_PATCHING"] = "true"
    from nova import monkey_patch

    monkey_patch.patch(backend="threading")

    import nova.conf
    import nova.db.main.api
    from nova import conductor, config, context, objects, utils
    from nova.conductor import rpcapi
    from nova.objects import base
    from oslo_log import log
    from oslo_service import opts

    nova_conf = nova.conf.CONF
    files = [f"--config-file={path}" for path in conf.compute.nova_config_files]
    try:
        config.parse_args([sys.argv[0], *files], configure_db=False)
    except cfg.Error as error:
        sys.exit(f"{error}. Check [compute] nova_config_files.")
    log.setup(nova_conf, "nova")
    opts.register_service_opts(nova_conf)
    objects.register_all()
    # Nova's own check runs on a few threads that all hosts would share. Each steward does it.
    nova_conf.set_override("sync_power_state_interval", -1)

    from nova_nested.compute import internals

    nova_conf.set_override("compute_driver", internals.PLACEHOLDER_DRIVER)
    # A few periodic tasks clean up by this name, so it must be no real compute node's.
    nova_conf.set_override("host", f"nova-nested-worker.{socket.gethostname()}")
    nova.db.main.api.DISABLE_DB_ACCESS = True
    base.NovaObject.indirection_api = rpcapi.ConductorAPI()
    objects.Service.enable_min_version_cache()
    conductor.API().wait_until_ready(context.get_admin_context())
    if not nova_conf.workarounds.disable_compute_service_check_for_ffu:
        utils.raise_if_old_compute()


def main() -> None:
    from nova_nested import conf as options

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    conf = options.new()
    options.parse(conf, sys.argv[1:])
    _become_nova_compute(conf)

    import nova.conf

    from nova_nested import monitoring, notify, pki, wake, watchdog
    from nova_nested.cloud import rest
    from nova_nested.compute import listener, move_watch, port_watch, serial, worker
    from nova_nested.compute.internals.switchboard import Switchboard
    from nova_nested.compute.shared import Shared
    from nova_nested.db import engine, migrate
    from nova_nested.wiring.base import Wirings

    try:
        database = engine.Database(conf)
        migrate.require_current(database)
        cloud = rest.Cloud(conf)
        trust = pki.Trust.load(conf.pki.authority_file, conf.pki.authority_key_file)
        entrance = listener.Listener(Path(conf.compute.socket), conf.compute.socket_group)
        wanted = nova.conf.CONF.serial_console
        address = (wanted.proxyclient_address, conf.compute.console_port)
        consoles = serial.SerialListener(*address) if wanted.enabled else None
    except options.ConfigError as error:
        sys.exit(str(error))

    notifier = notify.Notifier(conf, "nova-nested-compute")
    dog = watchdog.Watchdog(conf.compute.lease_lifetime)
    wirings, waker, switchboard = Wirings(cloud, database), wake.Waker(conf), Switchboard(dog.check)
    shared = Shared(conf, database, cloud, wirings, trust, waker, notifier, switchboard, consoles)
    this = worker.Worker(shared, f"{socket.gethostname()}:{conf.compute.socket}", dog)
    # Collections would go over all of Nova's code again and again.
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)
    this.start()
    monitoring.serve(conf.compute, this.problem)
    for work, *arguments in (
        (asyncio.run, entrance.serve(this)),
        (port_watch.PortWatch(shared, this).watch_forever,),
        (move_watch.watch_forever, this.suspect),
    ):
        threading.Thread(target=work, args=arguments, daemon=True).start()
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    this.run(stop)
