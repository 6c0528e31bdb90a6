"""Taking the answer to a call when it comes.

oslo.messaging 17 looks for one twice a second, because of a fault that needs eventlet. A build
calls the conductor some twenty times, and the worker has native threads.
"""

from typing import Any

from oslo_messaging._drivers import amqpdriver


class BlockingReplyWaiters(amqpdriver.ReplyWaiters):
    """Waits as oslo.messaging 18 does."""

    def get(self, msg_id: str, timeout: float | None) -> Any:
        """The caller turns `queue.Empty` into its timeout error."""
        return self._queues[msg_id].get(timeout=timeout)


def stop_polling() -> None:
    """Holds for the transports that make their first call after it."""
    amqpdriver.ReplyWaiters = BlockingReplyWaiters
