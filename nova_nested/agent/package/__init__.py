"""Installing and upgrading the agent's own package."""
