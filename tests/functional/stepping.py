"""A worker that waits before a step of a live migration, for as long as a test wants."""

import contextlib
import sys
import time
from pathlib import Path

# The requests to hosts in their order, with the worker's two decisions among them.
STEPS = (
    *("ExpectVm", "ReceiveVm", "SendVm", "FollowVm", "post-migrating"),
    *("RunVm", "DestroyServer", "completed"),
)


def waiting(function, folder):
    """Runs in the worker. The step is the function's second argument, or that one's class."""

    def wait_and_call(first, step, *more, **named):
        name = step if isinstance(step, str) else type(step).__name__
        with contextlib.suppress(FileNotFoundError):
            reached = Path(folder, name).rename(Path(folder, "reached"))
            while reached.exists():
                time.sleep(0.05)
        return function(first, step, *more, **named)

    return wait_and_call


class Worker:
    def __init__(self, cloud, folder):
        self._cloud, self._folder, self._process = cloud, folder, None

    def start(self):
        from tests.functional import harness

        wrap = f"__import__('stepping').waiting({{0}}, {str(self._folder)!r})"
        changes = [
            f"nova_nested.compute.{module}:{name}={wrap.format(name)}"
            for module, name in (
                ("host.link", "Link.submit"),
                ("moves.status", "advance"),
            )
        ]
        start = [sys.executable, harness.HERE / "tampered.py", "nova_nested.compute.main"]
        conf = ["--config-file", self._cloud.lab.etc / "nova-nested.conf"]
        marked = ["sh", "-c", 'echo $$ >"$0"; exec "$@"', self._folder / "pid"]
        self._process = contextlib.ExitStack()
        command = [*marked, *start, *changes, "--", *conf]
        self._process.enter_context(self._cloud.running("nested-compute", command, "is listening"))

    def stop(self):
        self._process.close()

    def kill(self):
        self._cloud.run("exec", "--", "kill", "-KILL", (self._folder / "pid").read_text().strip())
        self.stop()

    @contextlib.contextmanager
    def before(self, step, begin):
        from tests.functional import harness

        (self._folder / step).touch()
        begun = begin()
        try:
            harness.until((self._folder / "reached").exists, 300)
            yield begun
        finally:
            (self._folder / "reached").unlink(missing_ok=True)
