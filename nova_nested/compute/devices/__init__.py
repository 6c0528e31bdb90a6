"""The devices that Nova has claimed for servers."""
