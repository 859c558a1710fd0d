"""The proxy as a client of the API server."""
