"""Setting up a cell for delegated hosts, by Nova's own nova-manage."""

import subprocess
import sys
from pathlib import Path

from nova_nested.cmd import hooks
from nova_nested.common.exceptions import ConfigError

_OWN = (("DEFAULT", "transport_url"), ("database", "connection"))


def create(nova_conf: Path, cell_conf: Path, name: str) -> str:
    """Safe to repeat, which also brings the cell's schema up to date. Return what was done."""
    cloud, cell = hooks.read(nova_conf), hooks.read(cell_conf)
    for section, option in _OWN:
        value = cell.get(section, {}).get(option)
        if not value or value == cloud.get(section, {}).get(option):
            raise ConfigError(
                f"The cell needs a [{section}] {option} of its own. Set it in {cell_conf}."
            )

    def manage(*words: str) -> str:
        # The files hold the passwords, so that no command line shows them.
        program = Path(sys.executable).with_name("nova-manage")
        files = (f"--config-file={each}" for each in (nova_conf, cell_conf))
        done = subprocess.run([program, *files, *words], capture_output=True, text=True)
        if done.returncode:
            said = " ".join((done.stdout + done.stderr).splitlines()[-3:])
            raise ConfigError(f"'nova-manage {' '.join(words)}' failed: {said}")
        return done.stdout

    table = (line.split("|") for line in manage("cell_v2", "list_cells").splitlines())
    is_disabled = {row[1].strip(): row[-2].strip() == "True" for row in table if len(row) > 2}
    if is_disabled.get(name) is False:
        raise ConfigError(
            f"Nova has a cell {name} that takes ordinary servers. Give another --name."
        )
    manage("db", "sync", "--local_cell")
    if name in is_disabled:
        return f"Kept the cell {name}. Its database is up to date."
    manage("cell_v2", "create_cell", "--disabled", f"--name={name}")
    return f"Made the cell {name}. Start its conductor, and restart nova-api and nova-scheduler."
