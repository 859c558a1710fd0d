"""Which definition of a view is in force, and reads through a view that may be edited."""
