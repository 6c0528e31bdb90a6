"""An AppArmor profile for the swtpm of a VM, on machines that confine swtpm.

Ubuntu's profile admits only libvirt's folders and sockets. The agent loads one of its own beside
that, as Docker and libvirt do, and changes no file of the machine's policy.
"""

import contextlib
from pathlib import Path

from nova_nested.agent.errors import AgentError
from nova_nested.agent.system import commands, distribution

_LOADED = Path("/sys/kernel/security/apparmor/profiles")
_NAME = "nova-nested-swtpm"
# Each VM has a user ID of its own, so "owner" admits only that VM's state.
_PROFILE = f"""\
#include <tunables/global>
profile {_NAME} flags=(attach_disconnected) {{
  #include <abstractions/base>
  #include <abstractions/openssl>
  /**/swtpm mr,
  owner /**/tpm rwk,
  unix (send, receive, getattr, getopt, setopt, shutdown) type=stream,
}}
"""


def confine_swtpm() -> list[str]:
    """Load the profile if the machine needs it, and return the options of setpriv that enter it."""
    if not {"swtpm", "/usr/bin/swtpm"} & _loaded():
        return []
    if problems := distribution.missing("apparmor_parser"):
        raise AgentError(f"AppArmor confines swtpm, and {problems[0]}")
    commands.run("apparmor_parser", "--replace", "--skip-cache", feed=_PROFILE)
    return [f"--apparmor-profile={_NAME}"]


def remove_profile() -> None:
    if _NAME in _loaded():
        commands.run("apparmor_parser", "--remove", "--skip-cache", feed=_PROFILE)


def _loaded() -> set[str]:
    with contextlib.suppress(OSError):
        return {line.rpartition(" (")[0] for line in _LOADED.read_text().splitlines()}
    return set()
