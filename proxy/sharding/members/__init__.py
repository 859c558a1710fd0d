"""Automatic sharding: the replicas of a controller join a view, and ranges move among them.

One replica of the proxy coordinates each view, and the others pass its members' requests to it.
What it decides is in `rules`, which does no I/O. The files here carry that out.
"""
