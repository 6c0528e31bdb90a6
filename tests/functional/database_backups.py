"""Backing up and restoring our database, as the manual says."""

import contextlib

from tests import pages

_SERVICES = ("api", "controller", "compute")


def _commands(cloud):
    """To back up, and to restore. On MariaDB they are the manual's own."""
    if not (cloud.lab.pids / "mariadb").exists():
        database = cloud.lab.data / "nova-nested.sqlite"
        program = "import sqlite3, sys; a, b = map(sqlite3.connect, sys.argv[1:]); a.backup(b)"
        copy = f"python -c '{program}'"
        return f"{copy} {database} backup", f"{copy} backup {database}"
    typed = (e.text for block in pages.blocks("operators/backup") for e in pages.commands(block))
    found = [each for each in typed if each.startswith("mariadb")]
    return [each.replace(" ", " --socket=/run/mariadb.sock ", 1) for each in found]


def _run(cloud, script):
    return cloud.run("exec", "--", "sh", "-ec", f"cd {cloud.lab.run}; {script}")


def back_up(cloud):
    _run(cloud, _commands(cloud)[0])


def restore(cloud):
    """Return what `db recover` says."""
    ours = tuple(f"nested-{each}" for each in _SERVICES)
    manage = f"nova-nested-manage --config-file {cloud.lab.etc}/nova-nested.conf"
    with contextlib.ExitStack() as stopped:
        for service in sorted(each.name for each in cloud.lab.pids.iterdir()):
            if service.startswith(ours):
                stopped.enter_context(cloud.stopped(service))
        return _run(cloud, f"{_commands(cloud)[1]}; {manage} db sync; {manage} db recover")


def join_again(cloud, host, machine):
    cloud.agent(machine, "join", cloud.owner.nested_compute.issue_token(host).join_token)
