"""Calls between our own services, over oslo.messaging."""

import functools
import os
import socket
import tempfile
import types
import typing
from collections.abc import Callable
from typing import Any

import msgspec
from oslo_config import cfg

from nova_nested.common import threads

EXCHANGE = "nova-nested"


def name_queues_after(process: str) -> None:
    """Name the queues after the process, so that no two take each other's replies.

    These outrank the files, which may be copies of a compute node's and hold its names.
    """
    os.environ["OS_OSLO_MESSAGING_RABBIT__HOSTNAME"] = socket.gethostname()
    os.environ["OS_OSLO_MESSAGING_RABBIT__PROCESSNAME"] = process


def client(conf: cfg.ConfigOpts, topic: str, fanout: bool | None = None, **options: Any) -> Any:
    # The worker has to choose Nova's kind of threads before oslo.messaging is imported.
    import oslo_messaging

    target = oslo_messaging.Target(exchange=EXCHANGE, topic=topic, fanout=fanout)
    return oslo_messaging.get_rpc_client(rpc_transport(conf), target, **options)


def endpoint(target: object = None, **functions: Callable[..., object]) -> object:
    """An endpoint with a method for each function. Arguments get the types that it declares."""

    def call(function: Callable[..., object], context: object, **given: object) -> object:
        declared = typing.get_type_hints(function)
        typed = {name: msgspec.convert(value, declared[name]) for name, value in given.items()}
        return msgspec.to_builtins(function(**typed))

    methods = {name: functools.partial(call, each) for name, each in functions.items()}
    return types.SimpleNamespace(target=target, **methods)


def serve(conf: cfg.ConfigOpts, topic: str, name: str, endpoint: object, wait: bool = True) -> None:
    """Answer calls with the endpoint's methods. To `wait` is to block while the broker is down."""
    import oslo_messaging

    target = oslo_messaging.Target(exchange=EXCHANGE, topic=topic, server=name)
    server = oslo_messaging.get_rpc_server(rpc_transport(conf), target, [endpoint])
    if wait:
        server.start()
    else:
        threads.start(server.start)


def rpc_transport(conf: cfg.ConfigOpts) -> Any:
    """A transport that works on options which are not the global ones."""
    import oslo_messaging
    from oslo_concurrency import lockutils
    from oslo_messaging._metrics import client as metrics

    # Some of its releases register these on the global options, and read them from ours.
    conf.register_opts(metrics.oslo_messaging_metrics, "oslo_messaging_metrics")
    # The queue manager takes a file lock, whose folder it reads from the global options.
    lockutils.set_defaults(tempfile.gettempdir())
    return oslo_messaging.get_rpc_transport(conf)
