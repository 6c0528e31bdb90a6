"""The entry points of the commands. They need nothing but the standard library."""

import functools
import importlib
import importlib.metadata
import re
import sys
import warnings


def _run(module: str, extra: str) -> None:
    # oslo.messaging imports eventlet, which none of our programs uses.
    warnings.filterwarnings("ignore", r"\s*Eventlet is deprecated")
    try:
        importlib.import_module(f"nova_nested.{module}").main()
    except ModuleNotFoundError:
        if missing := _missing(extra):
            sys.exit(
                f"This command needs the extra '{extra}', and {missing[0]} is not installed. "
                f"Install 'nova-nested[{extra}]' into {sys.prefix}."
            )
        raise


def _missing(extra: str) -> list[str]:
    requirements = importlib.metadata.requires("nova-nested") or []
    names = (re.split(r"[^\w.-]", each)[0] for each in requirements if f'"{extra}"' in each)
    return [each for each in names if not any(importlib.metadata.distributions(name=each))]


agent = functools.partial(_run, "agent.cli.main", "agent")
api = functools.partial(_run, "api.main", "server")
compute = functools.partial(_run, "compute.main", "server")
controller = functools.partial(_run, "controller.main", "server")
gateway = functools.partial(_run, "gateway.main", "server")
lab = functools.partial(_run, "lab.cli", "lab")
manage = functools.partial(_run, "cmd.manage", "server")
status = functools.partial(_run, "cmd.status", "server")
tunnel = functools.partial(_run, "tunnel.main", "server")
