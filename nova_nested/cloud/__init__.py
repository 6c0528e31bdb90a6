"""What the API and the controller ask of the other OpenStack services."""
