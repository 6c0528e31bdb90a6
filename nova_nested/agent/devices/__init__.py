"""The devices that the host's owner offers to servers."""
