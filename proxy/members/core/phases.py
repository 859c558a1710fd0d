"""Every change of a member's phase. `Draft.move` is the only code that makes one."""

from enum import Enum, auto

from proxy.members.core.state import Phase


class Change(Enum):
    HANDED_OVER = auto()
    """Its predecessor has stopped, the last writes have landed, and its watches have them."""
    MUST_END = auto()
    """Its Pod is being deleted or evicted, or its Lease is refused."""
    PREDATES_VIEW = auto()
    """It turns out to have run before it had a share, so it may act on any object."""
    CANNOT_END = auto()
    """Neither an eviction nor the loss of its Lease ends it."""
    STOPPED = auto()
    """It has released its Lease, or let it run out."""
    HEARD_AGAIN = auto()
    RESTARTED = auto()
    """Its process has exited, and the next one has its name."""
    POD_ENDED = auto()
    """The kubelet has reported all of its containers as terminated for good."""
    LEFT = auto()
    """Nothing more is expected of it."""


_WAITING, _WORKING, _LEAVING, _GONE = Phase.WAITING, Phase.WORKING, Phase.LEAVING, Phase.GONE

NEXT_PHASE: dict[Change, dict[Phase, Phase | None]] = {
    Change.HANDED_OVER: {_WAITING: _WORKING},
    Change.MUST_END: {_WAITING: _GONE, _WORKING: _LEAVING, _LEAVING: _LEAVING, _GONE: _GONE},
    Change.PREDATES_VIEW: dict.fromkeys(Phase, _LEAVING),
    Change.CANNOT_END: {_LEAVING: _WORKING, _GONE: _WAITING},
    Change.STOPPED: {_WORKING: _GONE, _LEAVING: _GONE},
    Change.HEARD_AGAIN: {_GONE: _WAITING},
    Change.RESTARTED: dict.fromkeys(Phase, _WAITING),
    Change.POD_ENDED: dict.fromkeys(Phase, None),
    Change.LEFT: {_WAITING: None, _GONE: None},
}
"""None removes the member from the ring. A change that is not listed for a phase is a bug."""
