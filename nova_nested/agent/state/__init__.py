"""What the agent stores: servers' records and images, and the room that those need."""
