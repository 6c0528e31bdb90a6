"""Runs in nova-api: hides private zones and protects parents."""
