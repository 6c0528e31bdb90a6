"""The running agent: its link, and its answer to each request."""
