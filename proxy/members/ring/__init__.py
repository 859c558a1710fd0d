"""The I/O around the core: storing the ring and heartbeats, watching Pods, and evicting them."""
