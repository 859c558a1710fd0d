"""The rules for members, with no I/O and no clock, so that the tests can run them in a simulation.

    requests -> witness -> each replica's heartbeat -> step -> the ring -> admission -> requests

Every replica of the proxy reports in its *heartbeat* what it has seen of the members. One replica,
the *planner*, puts the heartbeats and the members' Pods through `step`, and stores the *ring* that
comes out: who the members are, and which *share* of the hashes each has. Every replica answers
requests from that ring alone. `replica.py` ties these parts together, and is the place to start.

Why no object has two workers
-----------------------------

The ring changes by compare-and-swap, and no step makes two members with overlapping shares active.
What remains is the handover from a *predecessor* to its *heir*. It has three stages, in this order
across all replicas. None of them ends because it takes long.

1. The predecessor has stopped (`roster.py`). The proof is the kubelet's report of terminated
   containers, a released Lease, or a Lease that has run out since its last renewal. A Pod that is
   removed, or whose phase is Failed, may still be running, so neither is a proof.

2. No write of the predecessor can still land (`traffic.py`, `handover.py`). Each living replica
   says so in its heartbeat, after it has seen a ring in which the predecessor may no longer write.
   A replica that says nothing is outwaited, which is safe for these reasons:
   (a) Heartbeats and the ring arrive on one watch, in one order. So a replica that has seen its
       own heartbeat come back knows every ring that was stored before it.
   (b) A replica admits writes only for TRUST seconds after it *sent* such a heartbeat. Then it
       hangs up on the writes that it still has open, and the API server abandons them.
   (c) The planner waits for longer than that after it *saw* the heartbeat. No clocks are compared.

3. The heir's watches have delivered those writes, on every replica. This stage starts only when
   all replicas have finished stage 2. A watch that cannot be proved current ends with 410, and the
   heir lists again.

Then the heir gets its Lease. A process keeps one share for life, so nothing that it has cached is
ever reported as deleted. Moving ranges between running processes would save restarts, but real
operators took the objects that left their caches for deleted, and tore them down.

Why no object stays without a worker
------------------------------------

`repair.py` does not ask why a range has no worker, only for how long. It replaces the Pod that has
the range, once, and then lets the healthy members take the range over.

What is not guaranteed
----------------------

- The fence covers only writes through the proxy. Like any leader, a member that was frozen for
  longer than its Lease may briefly act on the world outside the cluster when it thaws.
- A replica whose machine vanishes cannot hang up. The planner outwaits the slow writes that the
  replica had reported, but not one that began in its last second and then takes over TRUST seconds.
- Beside a sidecar, a member that is refused its Lease counts as restarted once it is silent and a
  container has exited. If it only froze, and lists again when it thaws, it sees its next share.
- A member that can neither be evicted nor be made to exit keeps its share, so it cannot take over
  another range.
"""
