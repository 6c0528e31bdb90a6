"""Runs one Nova compute service for each connected host."""
