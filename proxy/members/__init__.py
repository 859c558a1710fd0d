"""Members: the replicas of a controller, each with a share that never changes while it runs."""
