"""Reaching the gateway: the host's identity, its proxy, and streams."""
