"""The proxy's real `core.Replica`, in a cluster that runs on a fake clock.

Only the I/O is simulated: Pods, controllers, the API server, and the requests between them.
"""
