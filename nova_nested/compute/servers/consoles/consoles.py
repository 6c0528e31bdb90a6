"""Starting what Nova's console proxies connect to, as Nova's own options ask."""

import nova.conf
from oslo_config import cfg
from oslo_log import log

from nova_nested.common.exceptions import ConfigError
from nova_nested.compute.host.shared import Consoles
from nova_nested.compute.nova_compat import releases
from nova_nested.compute.servers.consoles import (
    console_listener,
    console_ports,
    serial_relay,
    vnc_relay,
)

LOG = log.getLogger(__name__)
NOVA = nova.conf.CONF

# The range that libvirt uses.
_VNC_PORTS = "5900:65535"


def serial(conf: cfg.ConfigOpts) -> Consoles | None:
    wanted, relays = NOVA.serial_console, serial_relay.Relays()
    if not wanted.enabled:
        return None
    return _start(wanted.proxyclient_address, conf.compute.console_port, wanted.port_range, relays)


def vnc(conf: cfg.ConfigOpts) -> Consoles | None:
    """The VNC consoles, if any. They are on by default, so a foreign address stops no worker."""
    if not NOVA.vnc.enabled:
        return None
    address = NOVA.vnc.server_proxyclient_address
    try:
        return _start(address, conf.compute.vnc_port, _VNC_PORTS, vnc_relay.VncRelays())
    except ConfigError as error:
        LOG.error("VMs have no graphical console. %s", error)
        return None


def _start(address: str, port: int, ports: str, relays: serial_relay.Relays) -> Consoles:
    if releases.IS_NOVA_33:
        return console_ports.ConsolePorts(address, ports, NOVA.consoleauth.token_ttl, relays)
    return console_listener.ConsoleListener(address, port, relays)
