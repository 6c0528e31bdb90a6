"""Remembering that a container has nothing to keep on its local disk, for when its host is lost."""

import hashlib


def mark(server_id: str, image_id: str, user_data: str | None) -> str:
    """A short digest of a server as it is now. Another image or other settings outdate it."""
    return hashlib.sha256(f"{server_id} {image_id} {user_data or ''}".encode()).hexdigest()[:12]
