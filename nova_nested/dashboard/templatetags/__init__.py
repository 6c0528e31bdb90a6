"""Django's place for a template's own tags."""
