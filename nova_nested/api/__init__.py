"""The REST API, which records what tenants want."""
