"""The demos. They use only the commands that a user has, and fail if those misbehave."""
