"""The script that installs the agent on a machine and joins it."""

import importlib.resources
import re
import shlex


def render(token: str, agent_package: str | None) -> str:
    template = importlib.resources.files(__package__).joinpath("join.sh").read_text()
    values = {"@TOKEN@": token, "@PACKAGE@": agent_package or ""}
    return re.sub("|".join(values), lambda slot: shlex.quote(values[slot[0]]), template)


def failure_in(console: str) -> str | None:
    """Why the script failed, if a machine's console says that it did."""
    found = re.findall(r"nova-nested: the join failed: (.*)", console)
    return found[-1].strip() if found else None
