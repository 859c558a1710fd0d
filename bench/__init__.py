"""The proxy against the API server, in one run. See docs/performance.md."""
