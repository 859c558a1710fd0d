"""Who owns what: the Leases and the gate of fixed shards, and the members of a view."""
