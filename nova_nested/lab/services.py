"""Every service of the lab."""

import dataclasses

from nova_nested.lab import cells, ceph, hardened, layout, ml2_ovs, ovn, redundancy, tunnels
from nova_nested.lab.daemons import Daemon
from nova_nested.lab.horizon import service as horizon
from nova_nested.lab.layout import Lab
from nova_nested.lab.settings import Settings

_RABBITMQ = "/usr/lib/rabbitmq/bin/rabbitmq-server"


def broker(lab: Lab) -> list[Daemon]:
    folder = lab.run / "rabbitmq"
    environment = {
        "ERL_EPMD_ADDRESS": "127.0.0.1",
        "RABBITMQ_CONF_ENV_FILE": "/dev/null",
        "RABBITMQ_CONFIG_FILE": str(lab.etc / "rabbitmq.conf"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(lab.etc / "rabbitmq.plugins"),
        "RABBITMQ_LOG_BASE": str(folder),
        "RABBITMQ_LOGS": "-",
        "RABBITMQ_MNESIA_BASE": str(folder),
        "RABBITMQ_NODENAME": "rabbit@localhost",
        # Erlang otherwise spins while it waits for work.
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+sbwt none +sbwtdcpu none +sbwtdio none",
    }
    return [Daemon("rabbitmq", [_RABBITMQ], "Server startup complete", environment)]


def apis(lab: Lab, settings: Settings) -> list[Daemon]:
    """The services that start without one another."""

    def wsgi(name: str, service_type: str, module: str) -> Daemon:
        port = layout.PORTS[service_type]
        command = ["gunicorn", "-c", "python:nova_nested.lab.gunicorn", "-b", f"127.0.0.1:{port}"]
        environment = {
            f"OS_{module.partition('.')[0].upper()}_CONFIG_DIR": str(lab.etc),
            # Neutron's OVN driver counts its workers by this, and keeps notes on them there.
            "ASGI_WORKERS": "1",
            "TMPDIR": "/run/tmp",
        }
        return Daemon(name, [*command, module], port, environment)

    found = [
        wsgi("keystone", "identity", "keystone.wsgi.api"),
        wsgi("placement", "placement", "placement.wsgi.api"),
        wsgi("glance", "image", "glance.wsgi.api"),
        wsgi("neutron", "network", "neutron.wsgi.api"),
        wsgi("nova-api", "compute", "nova.wsgi.osapi_compute"),
    ]
    found += _ours(lab, settings, "api") + _ours(lab, settings, "gateway")
    if settings.volumes:
        cinder = wsgi("cinder-api", "block-storage", "cinder.wsgi.api")
        # It finds its files by no variable of its own.
        files = {"HOME": str(lab.etc)}
        found.append(dataclasses.replace(cinder, environment={**cinder.environment, **files}))
    if settings.nested:
        command = ["ironic", "--config-file", lab.etc / "ironic.conf"]
        found.append(Daemon("ironic", command, layout.PORTS["baremetal"]))
    return found


def control_plane(lab: Lab, settings: Settings) -> list[Daemon]:
    """The services that need the catalog."""
    of_children = ("nova.conf", *[cells.FILE] * settings.cells)
    return [
        *[_nova(lab, cells.CONDUCTOR, "conductor", *of_children)] * settings.cells,
        _nova(lab, "nova-conductor", "conductor", "nova.conf"),
        _nova(lab, "nova-scheduler", "scheduler", "nova.conf"),
        *_ours(lab, settings, "controller"),
        *([ml2_ovs.rpc_server(lab)] if settings.ovs else ()),
        *(_cinder(lab, kind) for kind in ("scheduler", "volume") if settings.volumes),
        dataclasses.replace(
            _nova(lab, "nova-serialproxy", "", *of_children), ready="WebSocket server"
        ),
    ]


def computes(lab: Lab, settings: Settings) -> list[Daemon]:
    """The services that need the conductor."""
    hosts = [layout.FAKE_COMPUTE, *([layout.METAL_COMPUTE] if settings.nested else [])]
    return [
        *(_nova(lab, host, "compute", "nova-cpu.conf", f"{host}.conf") for host in hosts),
        *_ours(lab, settings, "compute"),
        *(ml2_ovs.agents(lab) if settings.ovs else ()),
    ]


def by_name(lab: Lab, settings: Settings) -> dict[str, Daemon]:
    every = [
        *broker(lab),
        *ovn.databases(lab),
        *ovn.daemons(not settings.ovs),
        *apis(lab, settings),
    ]
    every += [*control_plane(lab, settings), *computes(lab, settings)]
    every += redundancy.daemons(lab) if settings.redundant else []
    every += hardened.daemons(lab) if settings.hardened else []
    every += [ceph.monitor(lab), ceph.osd(lab)] if settings.volumes else []
    if settings.tunnels:
        every += [*tunnels.chassis(settings), *tunnels.services(lab, settings)]
    every += [horizon.daemon(lab), horizon.console_relay(lab)] if settings.dashboard else []
    return {daemon.name: daemon for daemon in every}


def _nova(lab: Lab, name: str, kind: str, *files: str) -> Daemon:
    command = [
        f"nova-{kind}" if kind else name,
        *(f"--config-file={lab.etc / file}" for file in files),
    ]
    threads = {"OS_NOVA_DISABLE_EVENTLET_PATCHING": "true"}
    return Daemon(name, command, f"Starting {kind} node", threads)


def _cinder(lab: Lab, kind: str) -> Daemon:
    command = [f"cinder-{kind}", "--config-file", lab.etc / "cinder.conf"]
    return Daemon(f"cinder-{kind}", command, f"Starting cinder-{kind} node", ceph.environment(lab))


def _ours(lab: Lab, settings: Settings, part: str) -> list[Daemon]:
    file = "gateway.conf" if part == "gateway" else "nova-nested.conf"
    command = [f"nova-nested-{part}", "--config-file", lab.etc / file]
    words = "is running" if part == "controller" else "is listening"
    if not settings.redundant:
        ready = layout.PORTS["nested-compute"] if part == "api" else words
        return [] if settings.bare else [Daemon(f"nested-{part}", command, ready)]
    return [
        Daemon(
            f"nested-{part}-{copy}",
            [*command, "--config-file", lab.etc / f"copy-{copy}-{file}"],
            redundancy.api_port(copy) if part == "api" else words,
        )
        for copy in redundancy.COPIES
    ]
