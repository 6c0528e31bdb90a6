"""nova-nested-tunnel"""

import os
import pwd
import shutil
import signal
import sys
import time
from concurrent import futures
from pathlib import Path

from oslo_config import cfg
from oslo_log import log

from nova_nested.common import broker, files, monitoring, periodic, reports, wake
from nova_nested.common import conf as options
from nova_nested.common.exceptions import ConfigError
from nova_nested.common.lease import Lease
from nova_nested.db import engine, migrate, tunnels
from nova_nested.tunnel import probe, switch
from nova_nested.tunnel.ports import Ports
from nova_nested.wiring import tunnel_rpc

LOG = log.getLogger(__name__)

_REVIEW_SECONDS, _PROBE_SECONDS = 3, 1
_RETIRE = cfg.BoolOpt(
    "retire",
    default=False,
    help="Take this machine out of service, and exit. Stop the tunnel service first. This ends its "
    "relays and unplugs its ports, which move to the other tunnel services.",
)
_DESCRIPTION = (
    "Run a tunnel service, which connects the servers of hosts with the attachment tunnel to their "
    "Neutron networks. Run it as root, on a network node with Open vSwitch. The settings come from "
    "/etc/nova-nested/nova-nested.conf, or from --config-file."
)


def main() -> None:
    conf = options.load_with_logging(sys.argv[1:], [_RETIRE], _DESCRIPTION)
    # os-vif reads the global options.
    cfg.CONF([], default_config_files=conf.config_file, default_config_dirs=conf.config_dirs)
    broker.name_queues_after(f"nova-nested-tunnel-{conf.tunnel.host}")
    files.raise_open_limit()
    try:
        _check_machine(conf.tunnel.relay_user)
        database = engine.Database(conf)
        migrate.require_current(database)
        machine = switch.Switch(Path(conf.tunnel.state_dir))
    except ConfigError as error:
        sys.exit(str(error))
    ports = Ports(database, machine, conf.tunnel)
    if conf.retire:
        database.run(tunnels.forget, conf.tunnel.host)
        ports.unplug_all()
        probe.remove()
    else:
        _serve(conf, database, ports)


def _serve(conf: cfg.ConfigOpts, database: engine.Database, ports: Ports) -> None:
    # Relays and taps outlast this process, and the next one takes them over.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    reports.enable(conf)
    ports.take_over()
    prober = _start_probing(ports)
    name, lifetime = conf.tunnel.host, conf.tunnel.lease_lifetime
    lease = Lease(
        lambda: database.run(tunnels.keep_alive, name, lifetime, prober.problem), lifetime
    )
    monitoring.serve(conf.tunnel, lambda: prober.problem or lease.problem())
    tunnel_rpc.listen(conf, ports.refresh, ports.connect)
    lease.renew()
    lease.keep()
    wake.Waker(conf)()
    LOG.info("The tunnel service of %s is running", conf.tunnel.host)
    # Plugging many ports takes long, and the reviews must go on meanwhile.
    plugging = futures.ThreadPoolExecutor(1)
    waiting: dict[str, futures.Future[bool]] = {}
    while True:
        waiting = {port_id: each for port_id, each in waiting.items() if not each.done()}
        try:
            for port_id in set(ports.review()) - waiting.keys():
                waiting[port_id] = plugging.submit(ports.refresh, port_id)
        except Exception as error:
            LOG.warning("Cannot read the ports: %s", error)
        time.sleep(_REVIEW_SECONDS)


def _start_probing(ports: Ports) -> probe.Probe:
    """Return once it is known whether the switch passes frames."""
    prober = probe.Probe()

    def check() -> bool:
        has_passed = prober.check()
        if bool(prober.problem) != ports.relays.is_suspended:
            if prober.problem:
                LOG.error("Giving up the ports: %s", prober.problem)
            else:
                LOG.info("Open vSwitch passes frames again")
            ports.relays.suspend(bool(prober.problem))
        return has_passed

    while not check() and not prober.problem:
        time.sleep(_PROBE_SECONDS)
    periodic.Schedule(periodic.Task("probe the switch", _PROBE_SECONDS, check)).start()
    return prober


def _check_machine(relay_user: str) -> None:
    if not shutil.which("ovs-vsctl"):
        raise ConfigError("There is no ovs-vsctl on the PATH. Install Open vSwitch's programs.")
    if os.geteuid() != 0:
        raise ConfigError(
            "The tunnel service makes network devices, so it needs root. Start it as root."
        )
    try:
        is_root = pwd.getpwnam(relay_user).pw_uid == 0
    except KeyError:
        raise ConfigError(f"There is no user {relay_user}. Correct [tunnel] relay_user.") from None
    if is_root:
        raise ConfigError("Relays must not run as root. Correct [tunnel] relay_user.")
