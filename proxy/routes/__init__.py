"""The three ways to answer a request: from the cache, by a filtered relay, or by forwarding it."""
