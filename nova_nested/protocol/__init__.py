"""All that the agent and the operator's side share."""
