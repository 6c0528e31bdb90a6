"""Admitting, making and looking after a host's servers."""
