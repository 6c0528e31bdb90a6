"""Keeping each pool at its size."""
