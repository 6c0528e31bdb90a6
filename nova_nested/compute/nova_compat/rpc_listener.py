"""One connection to the broker, on which a worker listens for all its hosts.

oslo.messaging gives each server a connection, a thread and three queues, and Nova has two servers a
host. Its connections are not safe across threads, so one thread does all that is asked of this one.
"""

import contextlib
import functools
import queue
import time
from collections.abc import Callable, Collection
from concurrent import futures
from typing import Any

import oslo_messaging
from nova import rpc
from oslo_log import log
from oslo_messaging._drivers import amqpdriver, common, impl_rabbit

from nova_nested.common import threads

LOG = log.getLogger(__name__)

_TURN_SECONDS = 0.05


class HostConsumer(impl_rabbit.Consumer):
    """A host's queue. The broker prefers its newest worker to one that is frozen."""

    priority = 0

    def declare(self, conn: Any) -> None:
        super().declare(conn)
        queue: Any = self.queue
        queue.consumer_arguments = {**(queue.consumer_arguments or {}), "x-priority": self.priority}


class RpcListener:
    """Adds and removes hosts' consumers, and delivers their messages."""

    def __init__(self, before_each: Callable[[], None]) -> None:
        self._before_each = before_each
        self._driver = rpc.TRANSPORT._driver
        # It closes the connection when it is collected.
        self._borrowed = self._driver._get_connection(common.PURPOSE_LISTEN)
        self._connection = self._borrowed.connection
        self._listener: Any = amqpdriver.RpcAMQPListener(self._driver, self._borrowed)
        self._jobs: queue.SimpleQueue[tuple[futures.Future[Any], Callable[[], Any]]]
        self._jobs = queue.SimpleQueue()
        threads.start(self._run)

    def listen(self, topic: str, priority: int, deliver: Callable[[Any], None]) -> HostConsumer:
        """Consume a topic. `deliver` takes each message, and must not block."""
        consumer = self._consumer(topic, functools.partial(self._take, deliver))
        consumer.priority = priority
        self._ask(functools.partial(self._connection.declare_consumer, consumer))
        return consumer

    def hang_up(self, consumer: HostConsumer) -> None:
        """Later messages wait in the queue, for the host's next worker."""

        def cancel() -> None:
            connection = self._connection
            tag = connection._consumers.pop(consumer)
            del connection._active_tags[consumer.queue_name]
            connection._new_tags.discard(tag)
            # A connection that is lost takes its consumers with it.
            with contextlib.suppress(Exception):
                consumer.cancel(tag)

        self._ask(cancel)

    def declare(self, topics: Collection[str]) -> None:
        """Make these queues without consuming them, so that their messages wait."""

        def declare() -> None:
            for topic in topics:
                self._consumer(topic, lambda message: None).declare(self._connection)

        self._ask(functools.partial(self._connection.ensure, declare, retry=1))

    def remove(self, consumer: HostConsumer) -> None:
        self.delete(consumer.queue_name)

    def delete(self, topic: str) -> None:
        """Delete the queue of a host that is gone for good."""

        def delete() -> None:
            self._connection.channel.queue_delete(topic)

        self._ask(functools.partial(self._connection.ensure, delete, retry=1))

    def put_back(self, topic: str, server: str, message: Any) -> None:
        """Send a cast again, for the host's next worker."""
        target = oslo_messaging.Target(topic=topic, server=server)
        self._driver.send(target, message.ctxt, message.message)

    def _consumer(self, topic: str, callback: Callable[[Any], None]) -> HostConsumer:
        """Declared just as oslo.messaging declares the queue of a server."""
        options = self._connection
        return HostConsumer(
            exchange_name=self._driver._default_exchange,
            queue_name=topic,
            routing_key=topic,
            type="topic",
            durable=options.durable,
            exchange_auto_delete=options.amqp_auto_delete,
            queue_auto_delete=options.amqp_auto_delete,
            callback=callback,
            rabbit_ha_queues=options.rabbit_ha_queues,
            enable_cancel_on_failover=options.enable_cancel_on_failover,
            rabbit_quorum_queue=options.rabbit_quorum_queue,
            rabbit_quorum_queue_config=options.rabbit_quorum_queue_config,
        )

    def _take(self, deliver: Callable[[Any], None], message: Any) -> None:
        self._before_each()
        self._listener(message)
        while self._listener.incoming:
            deliver(self._listener.incoming.pop())

    def _ask(self, job: Callable[[], Any]) -> None:
        done: futures.Future[Any] = futures.Future()
        self._jobs.put((done, job))
        done.result()

    def _run(self) -> None:
        while True:
            while not self._jobs.empty():
                done, job = self._jobs.get()
                try:
                    done.set_result(job())
                except Exception as error:
                    done.set_exception(error)
            try:
                self._connection.consume(timeout=_TURN_SECONDS)
            except common.Timeout:
                continue
            except Exception as error:
                LOG.warning("Cannot listen to the broker: %s", error)
                # Consume from every queue again, on whatever connection comes next.
                self._connection._new_tags = set(self._connection._consumers.values())
                time.sleep(1)
