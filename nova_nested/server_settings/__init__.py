"""What a user may ask of a server, which Nova's API and the worker both check."""
