"""Backups of servers: their schedules, their steps, their expiry and their restores."""
