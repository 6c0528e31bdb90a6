"""Letting calls, consoles and volumes have the processor before a transfer of a whole disk."""

import os

_NICENESS = 10


def lower() -> None:
    """Of this thread alone, as Linux has it, and for good."""
    os.nice(_NICENESS)
