"""The objects of one resource type, their recent changes, and their watchers. No I/O."""
