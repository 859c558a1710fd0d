"""Every duration that concerns members, in seconds. A view sets `timeout`, `delay` and `settle`."""

BEAT = 2
"""A replica repeats its heartbeat this often, and sends it at once when it has news."""
TRUST = 10
"""A replica serves members for this long after a heartbeat, so a handover waits that long."""
BLIND = 40
"""A member is replaced if watches that a dead replica carried are not opened again in this time."""
FORGET = 45
"""The heartbeat of a dead replica is kept at least this long."""

TIMEOUT = 15
"""How long a silent member keeps its share, if neither the view nor its Lease says."""
QUESTIONS_A_TIMEOUT = 3
"""A member with no Lease shows that it lives by opening again a watch that the proxy has ended."""
HUNG_UP = 3
"""A process outside a Pod has stopped, if it has neither watched nor asked for this long."""
SILENT_GRACE = 1
"""The grace period of a silent member's Pod. It would not use a longer one."""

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

HOLD_LEASE = 2
"""A request for the Lease waits this long for its turn, which spares the controller's polling."""
HOLD_READ = 5
HOLD_WRITE = 2
"""A write waits this long for a replica's heartbeat. It never waits for a share."""
CLEAR = 8
"""The longest that an heir waits for its predecessor's last writes to land and to reach it."""
UNANSWERED_WRITE = 2
"""How long a write that got no answer may yet land."""

TICK = 0.1
TICK_AT_REST = 0.5
RETRY = 1
ASK_BUDGET_AGAIN = 10
STUCK = 360
"""A handover this old is a fault. The kubelet may take five minutes to restart a container."""
