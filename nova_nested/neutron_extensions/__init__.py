"""Runs in Neutron, which loads each file here as an extension of its API."""
