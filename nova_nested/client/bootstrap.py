"""Getting a machine to join, by user data or over the user's own ssh."""

import subprocess
import sys
from collections.abc import Sequence

from osc_lib import exceptions

from nova_nested.client.resources import Host
from nova_nested.common import join_script

_AS_ROOT = 'if [ "$(id -u)" = 0 ]; then sh -s; else sudo -n sh -s; fi'


def script(host: Host, allow_upgrades: bool = False) -> str:
    return join_script.render(host.join_token, join_script.download_of(host), allow_upgrades)


def command(host: Host, allow_upgrades: bool = False) -> str:
    return join_script.command(join_script.download_of(host), host.join_token, allow_upgrades)


def run_over_ssh(
    host: Host, destination: str, options: Sequence[str], allow_upgrades: bool = False
) -> None:
    """Join over SSH. The token travels on standard input, out of sight of `ps` at both ends."""
    ssh = ["ssh", *(f"-o{option}" for option in options), "--", destination, _AS_ROOT]
    feed = script(host, allow_upgrades).encode()
    try:
        failed = subprocess.run(ssh, input=feed, stdout=sys.stderr).returncode
    except FileNotFoundError:
        print(
            "There is no ssh command on this machine. Install an OpenSSH client.", file=sys.stderr
        )
        failed = True
    if failed:
        raise exceptions.CommandError(
            f"Host {host.name} is delegated, but joining over ssh failed. Fix the cause that is "
            f"printed above, and run 'openstack nested host token issue {host.id} --ssh "
            f"{destination}'."
        )
