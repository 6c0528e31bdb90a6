"""The command nova-nested-agent."""
