"""Every duration that concerns members, in seconds. A view sets `timeout`, `delay` and `settle`."""

# Replicas

BEAT = 2
"""A replica repeats its heartbeat this often, and sends it at once when it has news."""
TRUST = 10
"""A replica serves members for this long after it sent a heartbeat that was stored."""
OUTWAIT = 12
"""A handover goes on without a replica once its last heartbeat is this old."""
OUTWAIT_SLOW_WRITES = 44
"""The same, if that heartbeat reported a slow write."""
BLIND = 40
"""A member is replaced if watches that a dead replica carried are not opened again in this time."""
FORGET = 45
"""The heartbeat of a dead replica is kept at least this long."""

# Writes and watches in a handover

SLOW_WRITE = 0.5
"""A replica reports in its heartbeat that it has a write open for longer than this."""
UNANSWERED_WRITE = 1.5
"""How long a write may yet land after the proxy or the API server has given it up."""
LONGEST_WRITE = 34
"""kube-apiserver gives up any write after this long."""
REWATCH = 5
"""An heir whose watch has ended is expected to open it again within this time."""
RELIST_NEWS = 1
"""How long a replica waits to hear that another replica served the LIST behind a watch."""

# Signs of life

TIMEOUT = 15
"""How long a silent member keeps its share, if neither the view nor its Lease says."""
PROBES_A_TIMEOUT = 3
"""A member with no Lease shows that it lives by opening again a watch that the proxy has ended."""
HUNG_UP = 3
"""A process has exited, if it was told to or a container has, and nothing is heard for so long."""
SILENT_GRACE = 1
"""The grace period of a silent member's Pod, which would not use a longer one."""

# Repairs

EVICTION = 10
"""If a Pod is not being deleted this long after its eviction was decided, its Lease is refused."""
STEADY = 10
"""A member that has worked for this long counts as healthy, and its range as repaired."""
SLOW_START = 300
"""How long a member that shows life may take to fill its cache."""
DELAYS_OF_PROBATION = 10
"""A Pod that lost its share by crashing gets one again after running for this many delays."""
STUCK = 360
"""`status --check` fails on a handover this old."""

# Planning

NOTICE = 1
"""No member reads this soon after a view came into force. Older processes resume in that time."""
GATHER = 3
"""Members that no workload counts share the first cut if they start this close together."""
LEAST_PATIENCE = 5
"""However short `delay` is, a Pod has this long to start, and to appear in the proxy's watch."""
DELAYS_TO_REBALANCE = 10
FRESH_COUNT = 1
"""Shares are cut by a count of objects that is no older than this."""
COUNT_AGAIN = 5
LOAD_TO_COUNT = 2

# Requests that are held, which spares the controller's polling

HOLD_LEASE = 3
HOLD_READ = 5
HOLD_WRITE = 2
"""A write waits this long for its replica's heartbeat to be stored. It never waits for a share."""

# The loop

TICK = 0.1
TICK_AT_REST = 0.5
RETRY = 1
ASK_BUDGET_AGAIN = 10

_RELATIONS = {
    "a replica stays trusted when one heartbeat is lost": TRUST > 2 * BEAT + RETRY,
    "an outwaited replica has hung up its writes, and they have landed or never will": (
        OUTWAIT >= TRUST + TICK_AT_REST + UNANSWERED_WRITE
    ),
    "the API server has given up the slow writes of an outwaited replica": (
        OUTWAIT_SLOW_WRITES >= TRUST + LONGEST_WRITE
    ),
    "a heartbeat is kept while it can hold up a handover": max(OUTWAIT_SLOW_WRITES, BLIND) < FORGET,
    "a member that is probed is heard before it counts as silent": (
        TIMEOUT > TIMEOUT / PROBES_A_TIMEOUT + BEAT + HOLD_READ
    ),
    "a slow start is repaired before it is reported as stuck": STUCK > SLOW_START + EVICTION,
}
if _broken := [relation for relation, holds in _RELATIONS.items() if not holds]:
    raise ValueError(f"with these durations it is no longer true that {_broken[0]}")
