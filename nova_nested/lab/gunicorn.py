"""gunicorn's settings for the stock APIs."""

import gc
import sys

worker_class = "gthread"
threads = 16
timeout = 300
graceful_timeout = 5
# A connection closed for idling races with its next request.
keepalive = 0
control_socket_disable = True


def post_fork(server: object, worker: object) -> None:
    """Hide gunicorn's arguments, which the services would parse as their own."""
    del sys.argv[1:]
    # The services keep a great many objects, which full collections would go over again and again.
    gc.set_threshold(50_000, 20, 100)
