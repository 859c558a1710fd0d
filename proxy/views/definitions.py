"""Which definition of a view is in force, agreed among the replicas in one Lease for each view.

An informer that resumes a watch sends only an RV, and an RV does not say which definition of the
view the informer listed under. So only one definition answers lists at a time. That period is an
*epoch*, and the Lease records the RVs at which it began:

1. A replica that is asked for a list, and has another definition, announces a new epoch.
2. Every replica sees that in its watch of the Lease, and ends its clients' watches of the view.
3. A little later the epoch begins. The first list of each resource records the current RV as that
   resource's first RV. All RVs of earlier epochs are lower, so a watch from one of them gets 410.
4. A replica that missed the announcement may have answered lists under the old definition since
   then. So it starts the epoch again, with new first RVs.

Each resource has its own first RV, because a cluster may keep some types in a separate etcd.

No definition counts as the newer one. While the replicas have different config files, each keeps
restoring its own definition. So a rollback needs no special case, and nothing waits for a replica
that has died.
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
from proxy.filters.views import BUILT_IN_VIEWS, PAUSE_RULES, View
from proxy.kube.status import ApiError, unavailable
from proxy.upstream.memo import Memo
from proxy.upstream.mirror import Metadata
from proxy.upstream.records import Records
from proxy.views.epochs import NAME_PREFIX, Denied, Epoch, ViewLease
from proxy.views.users import KnownUsers
from proxy.waiting import wait_until_set

_NOTICE_SECONDS = 2
"""The time between announcing an epoch and beginning it."""
_SHORTEST_EPOCH_SECONDS = 3
"""Long enough to answer the lists that asked for an epoch, and to start their watches."""
_RELIST_SECONDS = 3
"""Lists that were told to retry come back within a second, and then need time to be answered."""
_PATIENCE_SECONDS = 12
_RETRY_SECONDS = 2
_REMEMBERED_USERS = 2 * MAX_USERS
"""Enough for the users of the last two epochs, and few enough to fit in an annotation."""

_CHANGES = metrics.counter(
    "view_changes", "Times that this replica put another definition of a view in force.", "view"
)


class Definitions:
    """Methods that return an epoch return None if the proxy has no right to keep the Lease."""

    def __init__(self, records: Records, users: KnownUsers, config: Config) -> None:
        self.users = users
        self.listeners: list[Callable[[str], None]] = []
        """Called with the name of a view whose epoch or configuration may have changed."""
        self._records = records
        self._config = config
        self._leases: dict[str, ViewLease] = {}
        self._serving = False
        self._missed_announcements: set[str] = set()
        """The views whose announcement this replica missed: step 4 above."""
        self._work_to_do = asyncio.Event()
        self._under_way = Memo[None](lifetime=lambda _: 0)
        self._probing = WeakValueDictionary[tuple[str, str], asyncio.Lock]()
        records.listeners.append(self._note)

    async def start(self) -> None:
        """Read the Leases before serving. If the API server is in trouble, wait only briefly."""
        self.reloaded()
        if not await self._leases_listed():
            logs.warning("cannot list the views' Leases yet", namespace=self._records.namespace)
        self._serving = True

    def reloaded(self) -> None:
        for view in self._config.views.values():
            self.users.add(view.name, _users_who_relist(view))
        for name in list(self._leases):
            self._tell_listeners(name)
        self._work_to_do.set()

    async def run(self) -> None:
        """Record each view before a client needs it, so that a missing right is reported."""
        while True:
            self._work_to_do.clear()
            configured = self._config.views.keys() - BUILT_IN_VIEWS.keys()
            for name in (
                self._missed_announcements | configured | (self._leases.keys() & {PAUSE_RULES.name})
            ):
                with suppress(ApiError, Denied):
                    await self._keep_lease_current(name)
            await wait_until_set(self._work_to_do, _RETRY_SECONDS)

    def digest(self, view: View) -> str:
        return view.definition_digest(self._config.pause_rules)

    def known(self, view_name: str) -> Epoch | None:
        """The epoch in the Lease, even if its definition is not this replica's."""
        lease = self._lease(view_name)
        return None if lease.denied else lease.epoch

    async def recorded(self, view: View) -> Epoch | None:
        """Like `known`, but it creates a Lease that is missing."""
        lease = self._lease(view.name)
        if not (lease.epoch or lease.denied):
            with suppress(Denied):
                await self._under_way.get(view.name, lambda: self._create(view, lease))
        if not (lease.epoch or lease.denied):
            raise _changing(view)
        return self.known(view.name)

    async def wait_for(self, view: View, wanted: Callable[[Epoch], bool], seconds: float) -> None:
        lease = self._lease(view.name)
        await self._records.pulse.until(lambda: lease.epoch and wanted(lease.epoch), seconds)

    async def enforce(self, view: View) -> Epoch | None:
        """Put this definition in force."""
        lease, digest = self._lease(view.name), self.digest(view)
        try:
            await self._under_way.get((view.name, digest), lambda: self._enforce(view, lease))
        except Denied:
            return None
        if not (lease.epoch and lease.epoch.enforces(digest)):
            raise _changing(view)
        return lease.epoch

    async def first_rv(
        self, view: View, epoch: Epoch, resource: str, current: Callable[[], Awaitable[int | None]]
    ) -> int:
        """The lowest RV that a list may have in this epoch. A resource's first list sets it."""
        lease, rv = self._lease(view.name), None
        if (first := epoch.first_rv(resource)) is not None:
            return first
        turn = self._probing.setdefault((view.name, resource), asyncio.Lock())
        async with turn:
            while (now := lease.epoch) and now.change == epoch.change:
                if (first := now.first_rv(resource)) is not None:
                    return first
                if rv is None and (rv := await current()) is None:
                    return 0  # Watches get 410 until a later list has set it.
                try:
                    await lease.replace(now, replace(now, first_rvs=now.first_rvs | {resource: rv}))
                except Denied:
                    return rv
        raise _changing(view)

    async def prepare_to_lead(self, view: View) -> None:
        """Before a fixed shard leads, wait until its informers have listed under today's rules.

        A standby may have started its informers before it was elected.
        """
        lease = self._lease(view.name)
        if lease.denied or not lease.epoch:
            return
        recent = filter(None, (lease.epoch, lease.last_begun))
        if any(each.ownership != view.ownership_digest for each in recent):
            with suppress(ApiError):  # The gate alone already keeps two sets from leading.
                await self.enforce(view)
        await asyncio.sleep(max(lease.divided_at + _RELIST_SECONDS - time.monotonic(), 0))

    def _note(self, record: Metadata, deleted: bool) -> None:
        if (name := record.name.removeprefix(NAME_PREFIX)) == record.name:
            return
        lease = self._lease(name)
        before, announced_at = lease.epoch, lease.changed_at
        lease.note(None if deleted else record)
        if epoch := lease.epoch:
            new_users = self.users.add(name, epoch.users)
            had_notice = (
                not before
                or before.enforces(epoch.definition)
                or (
                    before.change == epoch.change
                    and time.monotonic() - announced_at > _NOTICE_SECONDS / 4
                )
            )
            if self._serving and epoch.begun and (new_users or not had_notice):
                self._missed_announcements.add(name)
                self._work_to_do.set()
        self._tell_listeners(name)

    async def _keep_lease_current(self, view_name: str) -> None:
        lease = self._lease(view_name)
        while view_name in self._missed_announcements:
            epoch = lease.epoch
            # An epoch that has yet to begin will get first RVs above all that were handed out.
            afresh = epoch and epoch.begun and replace(epoch, change=_new_name(), first_rvs={})
            if not afresh or await lease.replace(epoch, afresh):
                self._missed_announcements.discard(view_name)
        in_order = lease.epoch and not (lease.denied or self._records.mirror.refusal)
        if not in_order and (view := self.users.view(view_name)):
            await self._under_way.get(view_name, lambda: self._create(view, lease))
            self._tell_listeners(view_name)

    async def _create(self, view: View, lease: ViewLease) -> None:
        """Create the Lease. After a denial, write it unchanged, to see if that is now allowed."""
        if not await self._leases_listed():
            raise lease.unreachable()
        if refusal := self._records.mirror.refusal:
            lease.note_denial(refusal)
            return
        first = self._announced(view, None)
        # If the Lease was deleted, its first RVs are lost, and the new epoch must be announced.
        if not lease.last_begun:
            # A view's users may have listed before it existed, so their RVs must be checked.
            first = replace(first, begun=True, change=first.change if view.users else "")
        if lease.denied or not lease.epoch:
            await lease.replace(lease.epoch, lease.epoch or first)

    async def _enforce(self, view: View, lease: ViewLease) -> None:
        digest, deadline = self.digest(view), time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline and self._is_configured(view.name, digest):
            epoch = lease.epoch
            if epoch and epoch.enforces(digest):
                return
            announced = epoch and epoch.definition == digest
            due = lease.changed_at + (_NOTICE_SECONDS if announced else _SHORTEST_EPOCH_SECONDS)
            if (early := due - time.monotonic()) > 0:
                await self._records.pulse.next(early)
            elif not (epoch and announced):
                await lease.replace(epoch, self._announced(view, epoch))
            elif await lease.replace(epoch, replace(epoch, begun=True)):
                _CHANGES.labels(view.name).inc()
                logs.info("a view has changed, so its clients relist", view=view.name)

    async def _leases_listed(self) -> bool:
        records = self._records
        return await records.pulse.until(lambda: records.mirror.answered, _RETRY_SECONDS)

    def _is_configured(self, view_name: str, digest: str) -> bool:
        """False once the config has been reloaded with another definition, or with none."""
        view = self.users.view(view_name)
        return bool(view and self.digest(view) == digest)

    def _announced(self, view: View, earlier: Epoch | None) -> Epoch:
        users = dict.fromkeys([*_users_who_relist(view), *(earlier.users if earlier else ())])
        return Epoch(
            self.digest(view),
            view.ownership_digest,
            change=_new_name(),
            begun=False,
            users=tuple(users)[:_REMEMBERED_USERS],
        )

    def _tell_listeners(self, view_name: str) -> None:
        for listener in self.listeners:
            listener(view_name)

    def _lease(self, view_name: str) -> ViewLease:
        if view_name not in self._leases:
            self._leases[view_name] = ViewLease(view_name, self._records)
        return self._leases[view_name]


def _users_who_relist(view: View) -> tuple[str, ...]:
    """The users of a sharded view are members, which an edit replaces instead."""
    return () if view.sharded else view.users


def _new_name() -> str:
    return secrets.token_hex(8)


def _changing(view: View) -> ApiError:
    return unavailable(f"the definition of the view {view.name} is changing; try again")
