"""Bringing a workload to the proxy: the change to its Pods, and the reasons not to shard it."""
