"""Keeping a cache true to the API server. A feed is one upstream watch and the cache it fills."""
