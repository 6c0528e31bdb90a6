"""Nova's compute manager for one host, with admission and periodic tasks."""
