"""Running commands in front of an audience."""

import re
import shlex
import subprocess
from collections.abc import Callable, Sequence

from nova_nested.common import threads
from nova_nested.lab import layout
from nova_nested.lab.layout import Lab, LabError
from nova_nested.protocol import token

_WAIT_SECONDS = 300


class Stage:
    """Prints each command of a demo, and runs it."""

    def __init__(self, lab: Lab) -> None:
        self.lab = lab

    def heading(self, text: str) -> None:
        print(f"\n# {text}", flush=True)

    def openstack(self, who: str, line: str, fails: bool = False, quiet: bool = False) -> str:
        words = ["openstack", *shlex.split(line)]
        return self._run(who, words, ["exec", "--as", who, "--", *words], fails, quiet)

    def on(self, host: str, line: str, quiet: bool = False) -> str:
        words = shlex.split(line)
        return self._run(host, words, ["on", host, "--", *words], False, quiet)

    def lab_command(self, line: str) -> str:
        words = shlex.split(line)
        return self._run("", ["nova-nested-lab", *words], words, False, False)

    def file(self, name: str, content: str) -> None:
        """Commands run in the folder that holds these."""
        (self.lab.run / name).write_text(content)

    def console_line(self, server: str, containing: str) -> None:
        """Show a server's console log once it has this text."""
        line = f"console log show {server}"
        self.until(containing, lambda: containing in self.openstack("owner", line, quiet=True))
        self.openstack("owner", line)

    def until(self, what: str, check: Callable[[], bool]) -> None:
        self.expect(threads.poll(check, _WAIT_SECONDS, pause=1), f"to see {what}")

    def expect(self, holds: bool, what: str) -> None:
        if not holds:
            raise LabError(f"The demo expected {what}. See 'nova-nested-lab logs'.")

    def cloud_contents(self) -> list[str]:
        """List all that nova-nested could leave behind in Nova and Placement."""
        listings = (
            "aggregate list -c Name",
            "compute service list --service nova-compute -c Host",
            "resource provider list -c name",
        )
        return [self.openstack("admin", f"{each} -f value") for each in listings]

    def _run(
        self, prompt: str, shown: Sequence[str], words: Sequence[str], fails: bool, quiet: bool
    ) -> str:
        if not quiet:
            print(f"{prompt}$ {_shortened(shlex.join(shown))}", flush=True)
        done = subprocess.run(
            [layout.PROGRAMS / "nova-nested-lab", *words],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            cwd=self.lab.run,
            env={**self.lab.environment(), layout.FOLDER_VARIABLE: str(self.lab.folder)},
        )
        unexpected = bool(done.returncode) != fails
        output = (done.stderr + done.stdout).replace("\r", "").strip()
        if output and (not quiet or unexpected):
            print(_shortened(output), flush=True)
        self.expect(not unexpected, f"that command to {'fail' if fails else 'succeed'}")
        return output if fails else done.stdout.strip()


def _shortened(text: str) -> str:
    return re.sub(rf"({token.PREFIX}[\w-]{{16}})[\w-]+", r"\1...", text)
