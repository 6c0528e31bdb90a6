"""Cinder volumes, which the worker opens and exports to a host one by one."""
