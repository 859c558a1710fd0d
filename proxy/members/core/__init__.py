"""The rules for members, with no I/O and no clock.

    requests -> witness -> each replica's heartbeat -> step -> the ring -> admission -> requests

Every replica tells in its heartbeat what it has seen of the members. One replica, the planner, puts
the heartbeats and the members' Pods through `step`, and stores the ring that comes out. Every
replica then answers requests from that ring alone.
"""
