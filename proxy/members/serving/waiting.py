"""Holding a member's request until the ring allows it, and saying why it does not."""

import time
from collections.abc import Callable

from proxy.members.core.state import MAX_MEMBERS, Member
from proxy.members.core.witness import Applicant
from proxy.members.ring.loop import RingLoop


async def as_soon_as(
    loop: RingLoop, who: Applicant, ask: Callable[[float], Member | None], seconds: float
) -> Member | None:
    """Repeat `ask` whenever the ring changes. A refused client would not ask again for a while."""
    deadline = time.monotonic() + seconds
    while not (member := ask(now := time.monotonic())):
        loop.send_news()
        known = loop.ring.members.get(who.key)
        if now >= deadline or (known and known.ending):
            return None
        await loop.pulse.next(deadline - now)
    return member


def why_not(loop: RingLoop, who: Applicant, verb: str) -> str:
    state = state_of(loop, who)
    return f"the member {who.name} of the view {loop.name} may not {verb} now: {state}"


def state_of(loop: RingLoop | None, who: Applicant) -> str:
    if not loop:
        return "it has no share yet"
    ring = loop.ring
    if loop.problem:
        return f"shardwatch cannot keep the view's shares: {loop.problem}"
    if note := loop.replica.state.explanation.notes.get(who.key):
        return f"it {note.text}"
    if len(ring.members) >= MAX_MEMBERS:
        return f"a view has room for {MAX_MEMBERS} members"
    if ring.members and not ring.from_annotation and who.digest != ring.definition:
        return "the view is being changed, and members of its earlier definition still work"
    return "it has no share yet"
