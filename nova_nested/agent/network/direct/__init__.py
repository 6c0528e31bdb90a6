"""Direct paths: frames between tunnelled ports that need not pass the cloud."""
