"""Noticing leader elections that the view does not cover.

All seats would compete for one lock, and at most one would work, with no error anywhere.
"""

from cachetools import LRUCache

from proxy import logs, metrics
from proxy.filters.rules import digest
from proxy.filters.views import View
from proxy.kube.request import RequestInfo
from proxy.kube.status import bad_request
from proxy.leases.seat import Seat
from proxy.routes.call import Call
from proxy.wire import lease as wire

LEASES = "leases.coordination.k8s.io"
CANDIDATES = "leasecandidates.coordination.k8s.io"
PEERINGS = frozenset(
    f"{plural}.{group}"
    for plural in ("kopfpeerings", "clusterkopfpeerings")
    for group in ("kopf.dev", "zalando.org")
)
ELECTION_RESOURCES = frozenset({LEASES, CANDIDATES, *PEERINGS})

_WRITES = ("create", "update", "patch", "delete", "deletecollection")
_EVENTS = ("events", "events.events.k8s.io")
_REVIEW_GROUPS = ("authentication.k8s.io", "authorization.k8s.io")
_STORING_NOTHING = ("token", "exec", "attach", "portforward", "proxy")
_OLD_LOCKS = ("configmaps", "endpoints")
_OLD_LOCK_ANNOTATION = b"control-plane.alpha.kubernetes.io/leader"
_KOPF_DEFAULT_PEERING = "default"

_Lock = tuple[str, str, str]
"""A view, and the resource and a digest of the name of an object that its clients elect with."""


def needs_leadership(info: RequestInfo) -> bool:
    """Whether this is a write that only a leader makes.

    Every replica of a controller stands for election, reports Events and reviews its own callers.
    kube-controller-manager also makes its own accounts and their tokens before it is elected.
    """
    return info.verb in _WRITES and not (
        info.resource in ELECTION_RESOURCES
        or info.resource in _EVENTS
        or info.group in _REVIEW_GROUPS
        or info.subresource in _STORING_NOTHING
        or (info.verb, info.resource, info.namespace)
        == ("create", "serviceaccounts", "kube-system")
    )


class SharedLocks:
    def __init__(self) -> None:
        self._first_user = LRUCache[_Lock, int | str](4096)
        self._warned = LRUCache[_Lock, bool](4096)

    def warn_of_lease(self, seat: Seat, info: RequestInfo) -> None:
        lock = _lock(seat, info)
        if self._another_uses(lock, seat) and lock not in self._warned:
            self._warned[lock] = True
            metrics.UNLISTED_LEASES.labels(seat.view.name).inc()
            logs.warning(
                "different shards ask for one Lease; if they elect a leader with it, only one "
                "shard will work: add it to the view's leases",
                view=seat.view.name,
                lease=f"{info.namespace}/{info.name}",
            )

    def check_peering(self, seat: Seat, info: RequestInfo) -> None:
        """kopf pauses every operator that finds another of its priority in its peering object."""
        if seat.shard and seat.shard.count == 1:
            return
        if info.name == _KOPF_DEFAULT_PEERING or self._another_uses(_lock(seat, info), seat):
            raise bad_request(
                f"the shards or members of the view {seat.view.name} would pause each other in "
                f"kopf's peering {info.name!r}; run kopf with --standalone, or give each its own "
                "--peering"
            )

    def _another_uses(self, lock: _Lock, seat: Seat) -> bool:
        # A shard keeps its lock when the number of shards changes.
        user = seat.shard.index if seat.shard else seat.member
        return self._first_user.setdefault(lock, user) != user


def check_candidate(seat: Seat, namespace: str, lease: str) -> None:
    """The API server writes a coordinated election's Lease itself, so no gate could stop it."""
    if seat.original_of(namespace, lease):
        raise bad_request(
            f"the view {seat.view.name} renames the Lease {namespace}/{lease}, which coordinated "
            "leader election does not allow for; start the controller with "
            "--feature-gates=CoordinatedLeaderElection=false"
        )


async def refuse_old_lock(call: Call, view: View) -> None:
    """Older controllers keep their lock in a ConfigMap or Endpoints too, which is not renamed."""
    info = call.info
    writes = info.verb in ("create", "update", "patch")
    if not (writes and info.resource in _OLD_LOCKS and Seat(view).elects_in(info.namespace)):
        return
    if _OLD_LOCK_ANNOTATION not in (body := await call.http.read()):
        return
    name = info.name or wire.name_in(body, call.http.content_type)
    if view.lists_lease(info.namespace, name):
        raise bad_request(
            f"the view {view.name} gives each shard or member its own Lease, but this "
            f"controller elects with {info.plural}/{name}, which all would share; start it with "
            "--leader-elect-resource-lock=leases, or set LeaderElectionResourceLock to leases"
        )


def _lock(seat: Seat, info: RequestInfo) -> _Lock:
    # The names are the caller's text, of any length.
    return seat.view.name, info.resource, digest([info.namespace, info.name])
