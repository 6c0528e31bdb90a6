"""Where the agent's package lies on a host."""

import sys
from pathlib import Path

HOME = Path("/opt/nova-nested")
CURRENT = HOME / "current"
# Within a tree.
COMMAND = "bin/nova-nested-agent"


def own_tree() -> Path | None:
    """The tree that this process runs from. None if pip has installed the agent."""
    tree = HOME / Path(sys.prefix).name
    return tree if tree.resolve() == Path(sys.prefix).resolve() else None


def command() -> tuple[str, ...]:
    """The command that starts the agent, now and after any upgrade."""
    if own_tree() and CURRENT.exists():
        return (str(CURRENT / COMMAND),)
    return (sys.executable, "-m", "nova_nested.agent")
