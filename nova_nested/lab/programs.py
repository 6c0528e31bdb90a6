"""Running a program to its end."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from nova_nested.lab.layout import Lab, LabError

_TAIL_LINES = 25


def run(
    lab: Lab,
    *arguments: object,
    feed: str = "",
    environment: Mapping[str, str] | None = None,
    folder: Path | None = None,
) -> str:
    command = [str(each) for each in arguments]
    try:
        done = subprocess.run(
            command,
            input=feed,
            capture_output=True,
            text=True,
            errors="replace",
            env=environment or lab.environment(),
            cwd=folder,
        )
    except FileNotFoundError:
        raise missing(command[0]) from None
    if done.returncode:
        raise LabError(f"{command[0]} failed:\n{tail(done.stdout + done.stderr)}")
    return done.stdout


def missing(program: str) -> LabError:
    return LabError(f"{program} is missing. Install the packages in bindep.txt, and the lab extra.")


def tail(output: str) -> str:
    return "\n".join(f"    {line[:400]}" for line in output.splitlines()[-_TAIL_LINES:])
