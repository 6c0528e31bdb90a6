"""One host's records, link, streams and locks."""
