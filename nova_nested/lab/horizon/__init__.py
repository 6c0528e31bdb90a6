"""Horizon with our plugin, for `up --dashboard`."""
