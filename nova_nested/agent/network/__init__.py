"""Putting servers' ports on their networks, and keeping them there."""
