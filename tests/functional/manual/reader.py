"""Types the commands of a page of the manual, as they stand, and compares what they print."""

import re
import subprocess
import time

from tests import pages
from tests.functional import harness

SECONDS = 900
# A terminal keeps its variables and its folder between commands. A failure is the shell's own.
_TERMINAL = """
state=$1; touch "$state"; . "$state"; cd "${here:-.}"
trap 'here=$PWD; export -p >"$state"' EXIT
set -aeo pipefail
"""


def as_user(lab, name):
    """A terminal with that user's credentials."""
    return lab.folder, "exec", "--as", name, "--"


def on_machine(lab, name):
    """A terminal of root on a test host."""
    return lab.folder, "on", name, "--"


class Reader:
    """One reader of one page. `finish` fails unless each of its commands has been typed.

    `values` replace the page's placeholders and names wherever they are whole words. `terminals`
    says where each prompt's commands run, and `functions` is shell code that precedes each.
    """

    def __init__(self, page, folder, terminals, values=(), functions=""):
        self.page, self.folder, self.functions = page, folder, functions
        self.terminals, self.values = terminals, dict(values)
        self._unread = [each for each in pages.blocks(page) if each.file or pages.commands(each)]
        self._faults, self._name = [], harness.unique("terminal")

    def follow(self, *headings, fails=()):
        """Type the commands below those headings, or else all that are left. Return their output.

        A command that has one of the words `fails` has to fail.
        """
        blocks = [block for each in headings for block in self._take(each)]
        if not headings:
            blocks, self._unread = self._unread, []
        return "".join(self._do(each, fails) for each in blocks)

    def follow_next(self, heading, fails=()):
        """The same for only the next block below that heading."""
        block = next(each for each in self._unread if each.heading == heading)
        self._unread.remove(block)
        return self._do(block, fails)

    def skip(self, heading, because):
        """For what the lab cannot do. The page has to say that it was not run."""
        assert because
        self._take(heading)

    def type(self, text, prompt="$", shown=(), ok=True):
        """Run one command in that prompt's terminal, and return its output."""
        folder, *place = self.terminals[prompt]
        name = f"{self._name}-{list(self.terminals).index(prompt)}"
        state = f"/run/{name}" if place[0] == "on" else self.folder / f".{name}"
        script = f"{_TERMINAL}{self.functions}\n{self._filled(text)}"
        words = (*place, "timeout", SECONDS, "bash", "-c", script, "bash", state)
        done = subprocess.run(
            **harness.lab_command(folder, *words),
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        print(time.strftime("%T"), prompt, f"{self._filled(text)}\n{done.stdout}")
        assert (done.returncode == 0) == ok, f"{self.page}: {text}\n{done.stdout}"
        # The rest of the page is still worth trying.
        self._faults += [
            f"'{text}' does not print: {each}"
            for each in pages.lacking(map(self._filled, shown), done.stdout)
        ]
        return done.stdout

    def finish(self):
        left = [f"Nobody followed '{e.heading}'." for e in self._unread if pages.commands(e)]
        assert not self._faults + left, "\n".join([self.page, *self._faults, *left])

    def _take(self, heading):
        taken = [each for each in self._unread if each.heading == heading]
        assert taken, f"{self.page} has no more commands below '{heading}'."
        self._unread = [each for each in self._unread if each.heading != heading]
        return taken

    def _do(self, block, fails):
        commands = pages.commands(block)
        if not commands and not block.file.startswith("/"):
            (self.folder / block.file).write_text(self._filled(block.text))
        return "".join(
            self.type(each.text, each.prompt, each.shown, not any(e in each.text for e in fails))
            for each in commands
        )

    def _filled(self, text):
        if not self.values:
            return text
        names = "|".join(map(re.escape, sorted(self.values, key=len, reverse=True)))
        return re.sub(rf"(?<![\w-])(?:{names})(?![\w-])", lambda e: str(self.values[e[0]]), text)
