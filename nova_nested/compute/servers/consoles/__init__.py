"""Joining Nova's console proxies to servers' consoles."""
