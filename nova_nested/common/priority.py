"""Letting calls, consoles and volumes have the processor before a transfer of a whole disk."""

import os

_NICENESS = 10


def lower() -> None:
    """Lower the priority of this thread alone, as Linux allows, and for good."""
    os.nice(_NICENESS)
