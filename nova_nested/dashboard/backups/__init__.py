"""The project's backups and their schedules."""
