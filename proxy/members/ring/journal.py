"""The log lines and the counter that tell what became of each member."""

from hashring import coverage
from proxy import logs, metrics
from proxy.members.core.state import Phase, Ring

HANDOVERS = metrics.counter("handovers", "Times that a member began to work in a share.", "view")


def log_changes(view_name: str, before: Ring, after: Ring) -> None:
    handovers = HANDOVERS.labels(view_name)
    if after.plan != before.plan and after.plan:
        kept = len(set(after.plan) & set(before.plan))
        logs.info("shares were cut", view=view_name, shares=len(after.plan), kept=kept)
    for key, member in after.members.items():
        was = before.members[key].phase if key in before.members else None
        if member.phase is Phase.WORKING and was is Phase.WAITING:
            handovers.inc()
            share = round(coverage(member.share), 4)
            logs.info("member works", view=view_name, member=member.name, share=share)
    for key, member in before.members.items():
        if member.active and not (key in after.members and after.members[key].active):
            logs.info("member has stopped working", view=view_name, member=member.name)
