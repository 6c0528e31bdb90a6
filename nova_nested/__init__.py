"""Delegate your own servers back to Nova as a private availability zone."""

import functools


@functools.cache
def _installed_version() -> str:
    # Relays import this package too, and never pay for the import.
    import importlib.metadata

    return importlib.metadata.version("nova-nested")


def __getattr__(name: str) -> str:
    """Give `__version__`, which the build took from git."""
    if name == "__version__":
        return _installed_version()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
