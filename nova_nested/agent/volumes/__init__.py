"""Volumes, which reach this host as NBD in a stream."""
