"""Servers' ports, their rules and their tunnels."""
