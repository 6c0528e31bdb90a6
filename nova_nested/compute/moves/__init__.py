"""Cold moves, live migrations and evacuations, and the recovery of those that are stuck."""
