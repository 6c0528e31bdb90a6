"""The project's zones."""
