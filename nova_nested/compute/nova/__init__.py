"""Nova's manager and driver for one host. Each method hands over to a feature."""
