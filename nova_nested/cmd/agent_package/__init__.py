"""Building the agent's package: a tree with its own Python, in three formats."""
