"""Resizes and cold migrations."""
