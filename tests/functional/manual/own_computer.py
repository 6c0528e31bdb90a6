"""A reader for pages whose tools, such as Ansible, have to reach the lab's machines themselves."""

import subprocess

from tests import pages
from tests.functional.manual.reader import Reader

# Stands in for pip, since the tests' own environment has what the pages install.
_PIP = 'pip() { [ "$1" = install ]; }'


class AtOwnComputer(Reader):
    """Types in the lab's network but outside its other namespaces, with this environment."""

    def __init__(self, page, folder, environment, values=()):
        super().__init__(page, folder, {}, values)
        self.environment = environment

    def type(self, text, prompt="$", shown=(), ok=True):
        done = subprocess.run(
            ["bash", "-ec", f"{_PIP}\n{self._filled(text)}"],
            cwd=self.folder,
            env=self.environment,
            input="",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert (done.returncode == 0) == ok, f"{self.page}: {text}\n{done.stdout}"
        assert not pages.lacking(map(self._filled, shown), done.stdout), done.stdout
        return done.stdout
