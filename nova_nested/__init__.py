"""Delegate your own servers back to Nova as a private availability zone."""

__version__ = "0.1.0"
