"""Servers' ports and their rules."""
