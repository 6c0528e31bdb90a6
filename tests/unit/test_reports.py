import subprocess
import sys

SERVICE = """
import gc, signal, sys, threading
from oslo_config import cfg
from nova_nested.common import reports

conf = cfg.ConfigOpts()
conf([])
reports.enable(conf)
for _ in range(8):
    threading.Thread(target=threading.Event().wait, daemon=True).start()

# It needs the interpreter's list of threads, as a thread does that starts during a finalizer.
gc.callbacks.append(lambda *_: sys._current_exceptions())
gc.set_threshold(1)
signal.raise_signal(signal.SIGUSR2)
print(gc.isenabled())
gc.disable()
"""


def test_a_collection_that_falls_due_during_a_report_does_not_hang_the_service():
    done = subprocess.run(
        [sys.executable, "-c", SERVICE], capture_output=True, text=True, check=True, timeout=120
    )

    assert done.stderr.count("Thread #") == 9
    assert done.stdout == "True\n"
