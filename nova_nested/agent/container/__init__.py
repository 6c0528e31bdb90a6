"""Containers, under crun or runc."""
