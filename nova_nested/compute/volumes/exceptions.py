"""How an attach or a detach says that it must not be rolled back."""

from nova_nested.compute.exceptions import Explained


class Undecided(Explained):
    """An attach or a detach can be neither finished nor undone just now."""


class SkipRollback(BaseException):
    """Carries an Undecided through Nova's attach, which rolls back at any Exception."""
