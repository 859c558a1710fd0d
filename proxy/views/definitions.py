"""Which definition of a view is in force, agreed among the replicas in one Lease for each view.

An RV does not say under which definition it was handed out. So only one definition hands any out
at a time, and the Lease records from which RV on that has been so:

1. A replica that is asked for a list under another definition announces a new term.
2. Replicas read the Lease every second while they serve the view, and end their watches.
3. A little later the term begins. The first list of each resource then records its floor. Every RV
   of an earlier term is below the floor, so a watch from there gets 410.

Floors are per resource because a cluster may keep some types in an etcd of their own. No
definition counts as the newer one: while replicas disagree they take turns, so a rollback needs
nothing special, and a replica that has died is not waited for.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from msgspec.structs import replace

from proxy import logs, metrics
from proxy.config.model import Config
from proxy.config.views import MAX_USERS
from proxy.filters.views import BUILT_IN_VIEWS, View
from proxy.kube.status import ApiError, unavailable
from proxy.leases.requests import as_proxy
from proxy.upstream.client import Client
from proxy.upstream.memo import Memo
from proxy.views.former_users import FormerUsers
from proxy.views.lease import Denied, Term, ViewLease

POLL_SECONDS = 1
_NOTICE_SECONDS = 2 * POLL_SECONDS
_SHORTEST_TERM_SECONDS = 3
"""Long enough to answer the lists that asked for a term, and to start their watches."""
_RELIST_SECONDS = 3
"""Lists that were told to retry come back within a second, and then need time to be answered."""
_PATIENCE_SECONDS = 12
_DENIED_SECONDS = 3
_STEP_SECONDS = 0.25
_REMEMBERED_USERS = 2 * MAX_USERS
"""All of the last two terms', and few enough for an annotation."""

_CHANGES = metrics.counter(
    "view_changes", "Times that this replica put another definition of a view in force.", "view"
)


class Definitions:
    """Each method that returns a term returns None if the proxy may not keep the Lease."""

    def __init__(self, client: Client, namespace: str, config: Config) -> None:
        self._request = as_proxy(client)
        self.former_users = FormerUsers(self._request, namespace, config)
        self._namespace = namespace
        self._config = config
        self._leases: dict[str, ViewLease] = {}
        self._under_way = Memo[None](lifetime=lambda _: 0)
        self._probing = WeakValueDictionary[tuple[str, str], asyncio.Lock]()

    def digest(self, view: View) -> str:
        return view.definition_digest(self._config.pause_rules)

    async def record_new_views(self) -> None:
        """Do this at the start, so that a missing right is reported before a client needs it."""
        for name, view in list(self._config.views.items()):
            if name not in BUILT_IN_VIEWS:
                with suppress(ApiError):
                    await self.recorded(view)

    async def recorded(self, view: View, *, max_age: float = POLL_SECONDS) -> Term | None:
        """The term in the Lease, whichever definition it has."""
        lease = self._lease(view.name)
        if lease.denied_at and time.monotonic() < lease.denied_at + _DENIED_SECONDS:
            return None
        if lease.term and not lease.denied_at and time.monotonic() - lease.read_at < max_age:
            return lease.term
        # If the API server is in trouble, the definition in force stays. Should another have
        # replaced it meanwhile, the watches that this lets in are ended when that is found out.
        in_force = max_age and lease.term and lease.term.enforces(self.digest(view))
        try:
            async with asyncio.timeout(POLL_SECONDS if in_force else None):
                await lease.read()
                if not lease.term or lease.denied_at:
                    await self._under_way.get(view.name, lambda: self._create(view, lease))
        except Denied:
            return None
        except (ApiError, TimeoutError):
            if not in_force:
                raise
        if not (lease.term or lease.denied_at):
            raise _changing(view)
        return None if lease.denied_at else lease.term

    async def enforce(self, view: View, *, anew: bool = False) -> Term | None:
        """Put this definition in force. With `anew`, begin a term even if it is in force."""
        lease, digest = self._lease(view.name), self.digest(view)
        try:
            await self._under_way.get((view.name, digest), lambda: self._enforce(view, lease, anew))
        except Denied:
            return None
        if not (lease.term and lease.term.enforces(digest)):
            raise _changing(view)
        return lease.term

    async def floor(
        self, view: View, term: Term, resource: str, current_rv: Callable[[], Awaitable[int | None]]
    ) -> int:
        """The lowest RV that a list may have in this term. The first list of a resource sets it."""
        lease, rv = self._lease(view.name), None
        if (floor := term.floor(resource)) is not None:
            return floor
        turn = self._probing.setdefault((view.name, resource), asyncio.Lock())
        async with turn:
            while (now := lease.term) and now.change == term.change:
                if (floor := now.floor(resource)) is not None:
                    return floor
                if rv is None and (rv := await current_rv()) is None:
                    return 0  # Watches get 410 until a later list has set the floor.
                try:
                    await lease.replace(now, replace(now, floors=now.floors | {resource: rv}))
                except Denied:
                    return rv
        raise _changing(view)

    def lease_version(self, view: View) -> int:
        return self._lease(view.name).version

    async def prepare_to_lead(self, view: View, *, renewing: bool) -> None:
        """Wait until no informer of a shard's can still be dividing objects by other rules.

        A standby may have started its informers before it was elected.
        """
        lease = self._lease(view.name)
        with suppress(ApiError):  # The gate alone already keeps two sets from leading.
            # A renewal goes by what is known, so that it never waits for a read.
            term = lease.term if renewing else await self.recorded(view)
            if not term or lease.denied_at:
                return
            if not (term.begun and term.ownership == view.ownership_digest):
                await self.enforce(view)
            await asyncio.sleep(max(lease.divided_at + _RELIST_SECONDS - time.monotonic(), 0))

    async def _create(self, view: View, lease: ViewLease) -> None:
        """After a denial this writes the term as it is, to learn whether the right has come."""
        first = self._announced(view, None)
        # A Lease that was deleted took with it what earlier terms there were.
        if not lease.ever_existed:
            # A view's users may have listed before it existed, so their watches need floors.
            first = replace(first, begun=True, change=first.change if view.users else "")
        await lease.replace(lease.term, lease.term or first)

    async def _enforce(self, view: View, lease: ViewLease, anew: bool) -> None:
        digest, deadline = self.digest(view), time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline and self._is_configured(view.name, digest):
            term = await lease.read()
            age = time.monotonic() - lease.changed_at
            if term and term.enforces(digest) and not anew:
                return
            if term and term.definition == digest and not term.begun:
                anew = False
                await asyncio.sleep(max(_NOTICE_SECONDS - age, 0))
                if await lease.replace(term, replace(term, begun=True)):
                    _CHANGES.labels(view.name).inc()
                    logs.info("a view has changed, so its clients relist", view=view.name)
                    return
            elif not term or age >= _SHORTEST_TERM_SECONDS:
                await lease.replace(term, self._announced(view, term))
            await asyncio.sleep(_STEP_SECONDS)

    def _is_configured(self, view_name: str, digest: str) -> bool:
        """False once the config has been reloaded with another definition, or with none."""
        view = self.former_users.view(view_name)
        return bool(view and self.digest(view) == digest)

    def _announced(self, view: View, earlier: Term | None) -> Term:
        users = dict.fromkeys([*view.users, *(earlier.users if earlier else ())])
        return Term(
            self.digest(view),
            view.ownership_digest,
            change=secrets.token_hex(8),
            begun=False,
            users=tuple(users)[:_REMEMBERED_USERS],
        )

    def _lease(self, view_name: str) -> ViewLease:
        if view_name not in self._leases:
            self._leases[view_name] = ViewLease(view_name, self._namespace, self._request)
        return self._leases[view_name]


def _changing(view: View) -> ApiError:
    return unavailable(f"the definition of the view {view.name} is changing; try again")
