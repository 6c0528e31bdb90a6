"""The life of the host's servers, whichever runtime they have."""
