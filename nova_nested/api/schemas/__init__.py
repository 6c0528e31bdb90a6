"""The bodies and queries of the API. OpenAPI is made from these."""
