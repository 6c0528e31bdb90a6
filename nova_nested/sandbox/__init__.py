"""Decides what a host may be told, and what of its answers is believed."""
